"""Places where a forward path asks for a module's first parameter, which a replica cannot list."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis.classes import Class, Method, owner_of_self
from rewriter.analysis.devices.plans import anchor_for
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.layers import layer_name
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    Unfixable,
    built_class,
    self_attribute,
)
from rewriter.analysis.replicas.targets import Targets
from rewriter.analysis.replicas.uses import How, uses_of
from rewriter.analysis.replicas.weights import Weight, weights_of
from rewriter.analysis.torch_api import CASTS

_PLACING = {*CASTS, "cpu", "cuda", "to", "type"}


@dataclass(frozen=True)
class Lookup:
    members: Members
    method: Method
    node: ast.expr  # All of `next(self.parameters())`, or the call of a helper that does that.
    owner: ast.expr  # `self`, or a child at any depth.
    suffix: str = ""  # What such a helper goes on to read, as in `.device`.

    @property
    def has_default(self) -> bool:
        """Whether it gives something else on a replica, and does not raise."""
        return isinstance(self.node, ast.Call) and len(self.node.args) > 1


def lookups(cls: Class) -> Iterator[Lookup]:
    module = cls.module
    for method in cls.methods.values() if "parameters" in module.words else ():
        for node in ast.walk(method.node):
            if isinstance(node, ast.Call | ast.Subscript) and (found := _asks(module, node)):
                members = Members(cls, cls.family())
                is_caught = any(
                    isinstance(n, ast.Try) and n.handlers for n in module.ancestors(node)
                )
                is_own = Targets(members).is_state(found[0])
                if is_own and not is_caught and method.node.name in members.forward_path:
                    yield Lookup(members, method, node, *found)


def _asks(module: Module, node: ast.expr) -> tuple[ast.expr, str] | None:
    """The module whose first parameter is taken, here or in a one-line helper of this file."""
    if owner := _first_of(node):
        return owner, ""
    match node:
        case ast.Call(func=ast.Name(id=name), args=[owner], keywords=[]):
            scope = module.scope(node).owner(name)
            match scope.bindings[name] if scope else []:
                case [
                    ast.FunctionDef(
                        body=[*before, ast.Return(value=ast.Attribute() as read)], decorator_list=[]
                    ) as helper
                ]:
                    inner, names = _first_of(read.value), [p.arg for p in helper.args.args]
                    is_plain = len(before) == (ast.get_docstring(helper) is not None)
                    if is_plain and inner and [ast.unparse(inner)] == names:
                        return owner, f".{read.attr}"
    return None


def _first_of(node: ast.AST) -> ast.expr | None:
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


def stand_in(lookup: Lookup) -> tuple[ast.expr, str, bool]:
    """What to replace, with what, and whether that surely gives the same result."""
    module = lookup.members.module
    if found := _weight(lookup):
        return lookup.node, found[0] + lookup.suffix, found[1]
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
    """A weight that the class and all its subclasses have, and whether it surely serves."""
    members = lookup.members
    if members.methods("parameters") or members.methods("named_parameters"):
        raise Unfixable("the class lists its parameters in a way of its own")
    prefix = _path(members.module, lookup.owner)
    needs = _needs(members.module, lookup.node)
    if lookup.suffix:
        needs = {lookup.suffix[1:] if lookup.suffix in (".device", ".dtype") else "value"}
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
    """Whether code other than the constructors' own stores assigns to a layer along a path."""
    child = re.split(r"[.\[]", path)[1]
    for use in uses_of(members, child):
        if use.how is How.ASSIGN and use.owner and use.method and members.builds(use.method):
            continue
        for node in (use.node, *use.module.ancestors(use.node)):
            if not isinstance(node, ast.Attribute | ast.Subscript):
                break
            target = f".{child}" + ast.unparse(node).removeprefix(ast.unparse(use.node))
            is_on_path = path.startswith((f"{target}.", f"{target}[")) or target.endswith("]")
            if is_on_path and not isinstance(node.ctx, ast.Load):
                return True
    return False


def _places_parts(members: Members) -> bool:
    """Whether the class gives some part a device or dtype of its own."""
    return any(
        _places_part(members, method.owner.module, node)
        for method in members.all_methods()
        for node in ast.walk(method.node)
        if isinstance(node, ast.Call)
    )


def _places_part(members: Members, module: Module, call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr in _PLACING:
        part, statement = call.func.value, module.parent(call)
        if isinstance(statement, ast.Expr):
            return not owner_of_self(module, part)
        is_stored = isinstance(statement, ast.Assign) and self_attribute(
            module, statement.targets[0]
        )
        return bool(is_stored) and members.holds(module, part) is not Holds.PLAIN
    options = (node.arg for node in ast.walk(call) if isinstance(node, ast.keyword))
    return bool(layer_name(module.qualified(call.func))) and not {"device", "dtype"}.isdisjoint(
        options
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
