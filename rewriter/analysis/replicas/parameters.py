"""Places where a forward path asks for a module's first parameter, which a replica cannot list."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis.classes import Class, Method, owner_of_self
from rewriter.analysis.devices.plans import anchor_for
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import Members, Unfixable, built_class, self_attribute
from rewriter.analysis.replicas.targets import Targets
from rewriter.analysis.replicas.uses import How, uses_of
from rewriter.analysis.replicas.weights import Weight, weights_of
from rewriter.analysis.torch_api import CASTS

_PLACING = {*CASTS, "cpu", "cuda", "to", "type"}


@dataclass(frozen=True)
class Lookup:
    members: Members
    method: Method
    node: ast.expr  # The whole of `next(self.parameters())`, or of `list(...)[0]`.
    owner: ast.expr  # `self`, or a child at any depth.


def lookups(cls: Class) -> Iterator[Lookup]:
    module = cls.module
    for method in cls.methods.values() if "parameters" in module.words else ():
        for node in ast.walk(method.node):
            owner = _first_of(module, node)
            if owner is None or not isinstance(node, ast.expr) or _handles_none(module, node):
                continue
            members = Members(cls, cls.family())
            if Targets(members).is_state(owner) and method.node.name in members.forward_path:
                yield Lookup(members, method, node, owner)


def _first_of(module: Module, node: ast.AST) -> ast.expr | None:
    """The module whose first parameter an expression takes."""
    match node:
        case (
            ast.Call(
                func=ast.Name(id="next"),
                args=[ast.Call(func=ast.Name(id="iter"), args=[listing]), *_],
            )
            | ast.Call(func=ast.Name(id="next"), args=[listing, *_])
            | ast.Call(func=ast.Attribute(value=listing, attr="__next__"))
            | ast.Subscript(
                value=ast.Call(func=ast.Name(id="list" | "tuple"), args=[listing]),
                slice=ast.Constant(value=0),
            )
        ):
            match listing:
                case ast.Call(
                    func=ast.Attribute(value=owner, attr="parameters"), args=[], keywords=[]
                ):
                    return owner
    return None


def _handles_none(module: Module, node: ast.expr) -> bool:
    """Whether the author allowed for a module that lists no parameters."""
    has_default = isinstance(node, ast.Call) and len(node.args) > 1
    return has_default or any(
        isinstance(outer, ast.Try) and outer.handlers for outer in module.ancestors(node)
    )


def stand_in(lookup: Lookup) -> tuple[ast.expr, str, bool]:
    """What to replace, with what, and whether that surely gives the same result."""
    module = lookup.members.module
    if found := _weight(lookup):
        return lookup.node, *found
    match read := module.parent(lookup.node):
        # Only a tensor that the result meets: every weight that is safe to name has been tried.
        case ast.Attribute(attr="device") if _only_makes_tensors(lookup):
            device = anchor_for(module, read)
            if device and not device.startswith("self."):
                return read, device, True
    raise Unfixable("the source does not show a weight that every instance has")


def _only_makes_tensors(lookup: Lookup) -> bool:
    """Whether the method moves none of its inputs, which could then arrive on any device."""
    module = lookup.members.module
    for node in ast.walk(lookup.method.node):
        match node:
            case ast.Call(func=ast.Attribute(attr="to" | "cuda", value=moved)):
                if not str(built_class(module, moved)).startswith("torch."):
                    return False
            case ast.Call(func=ast.Attribute(attr="as_tensor")):
                return False
    return not isinstance(module.parent(module.parent(lookup.node)), ast.Return)


def _weight(lookup: Lookup) -> tuple[str, bool] | None:
    members = lookup.members
    if members.methods("parameters") or members.methods("named_parameters"):
        raise Unfixable("the class lists its parameters in a way of its own")
    prefix = _path(members.module, lookup.owner)
    needs = _needs(members.module, lookup.node)
    classes = [members.cls, *members.cls.subclasses()]
    listings = [_below(weights_of(cls), prefix) for cls in classes]
    listings = [weights for weights in listings if weights]
    for weight in listings[0] if listings else ():
        positions = [_position(weights, weight) for weights in listings]
        if not weight.known or None in positions or _is_replaced(members, weight.path):
            continue
        earlier = [w for weights, n in zip(listings, positions, strict=True) for w in weights[:n]]
        if not earlier:
            return f"self{weight.path}", True
        if "value" in needs:
            break
        # All of a module is on one device, but a part that it was given can have any dtype.
        foreign = "dtype" in needs and any(w.foreign for w in earlier)
        return f"self{weight.path}", not foreign and not _places_parts(members)
    return None


def _below(weights: list[Weight], prefix: str) -> list[Weight]:
    return [w for w in weights if f"{w.path}.".startswith((f"{prefix}.", f"{prefix}["))]


def _position(weights: list[Weight], weight: Weight) -> int | None:
    """Where a weight stands in a listing, if it exists whenever any parameter does."""
    for position, other in enumerate(weights):
        if other.known and other.path == weight.path:
            same_container = (
                all(w.unless_empty for w in weights)
                and len({w.path.partition("[")[0] for w in weights}) == 1
            )
            return position if other.certain or same_container else None
    return None


def _path(module: Module, owner: ast.expr) -> str:
    return "" if owner_of_self(module, owner) else ast.unparse(owner).removeprefix("self")


def _is_replaced(members: Members, path: str) -> bool:
    """Whether code outside the constructors assigns to anything along a path."""
    child = path[1:].replace("[", ".").partition(".")[0]
    for use in uses_of(members, child):
        node: ast.AST = use.node
        while (
            isinstance(parent := use.module.parent(node), ast.Attribute | ast.Subscript)
            and parent.value is node
        ):
            node = parent
        written = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        tail = ast.unparse(node).removeprefix(ast.unparse(use.node))
        builds = use.owner and use.method and members.builds(use.method) and use.how is How.ASSIGN
        if (
            written
            and not builds
            and not tail.endswith(".weight")
            and (f".{child}{tail}" in path or "[" in tail)
        ):
            return True
    return False


def _places_parts(members: Members) -> bool:
    """Whether a constructor gives some part a device or dtype of its own."""
    return any(
        (
            isinstance(node, ast.keyword)
            and node.arg in ("device", "dtype")
            and _in_layer(method, node)
        )
        or (
            isinstance(node, ast.Call)
            and getattr(node.func, "attr", "") in _PLACING
            and _on_layer(members, method, node)
        )
        for method in members.all_methods()
        for node in ast.walk(method.node)
    )


def _in_layer(method: Method, node: ast.AST) -> bool:
    module = method.owner.module
    calls = (n for n in module.ancestors(node) if isinstance(n, ast.Call))
    return any((module.qualified(call.func) or "").startswith("torch.nn.") for call in calls)


def _on_layer(members: Members, method: Method, call: ast.Call) -> bool:
    assert isinstance(call.func, ast.Attribute)
    receiver, module = call.func.value, method.owner.module
    stored = isinstance(module.parent(call), ast.Assign) and method.node.name == "__init__"
    return stored or (
        self_attribute(module, receiver) is not None and isinstance(module.parent(call), ast.Expr)
    )


def _needs(module: Module, node: ast.expr, depth: int = 0) -> set[str]:
    """What code takes from a tensor: its "device", its "dtype" or its whole "value"."""
    match parent := module.parent(node):
        case ast.Attribute(attr="device" | "is_cuda" | "get_device"):
            return {"device"}
        case ast.Attribute(attr="data"):
            return _needs(module, parent, depth)
        case ast.Attribute(attr="detach") if isinstance(call := module.parent(parent), ast.Call):
            return _needs(module, call, depth)
        case ast.Attribute(attr=name) if name in ("dtype", "new", "type") or name.startswith(
            "new_"
        ):
            return {"dtype"}
        case ast.Call(func=ast.Attribute(attr="to" | "type_as")):
            return {"dtype"}
        case ast.Assign(targets=[ast.Name() as target]) if depth < 3:
            reads = module.uses(module.flow(target).definition_at[target])
            return {need for read in reads for need in _needs(module, read, depth + 1)}
    return {"value"}
