"""State that `forward` carries from call to call, and that replicas lose or share."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis.classes import Class, Store, method_of
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import (
    Members,
    built_class,
    call_of,
    is_buffer,
    local_definitions,
    self_attribute,
    value_of,
)

_ACCUMULATING = {"add", "addcmul", "lerp", "maximum", "minimum", "mul", "roll", "sub"}
_DESCRIPTIONS = {"device", "dim", "dtype", "ndim", "shape", "size"}


@dataclass(frozen=True)
class Carried:
    name: str
    store: Store  # It computes the new value from the old one.
    first: Store  # Where the constructor sets it.

    @property
    def keeps_shape(self) -> bool:
        """Whether the update is arithmetic on the old value, and not a concatenation."""
        return isinstance(self.store.value, ast.BinOp)


def carried_state(cls: Class) -> Iterator[Carried]:
    """Attributes that a forward path rebinds to something computed from their last value."""
    members = Members(cls, cls.lineage)
    for name, stores in cls.stores.items():
        updates = [
            s for s in stores if name and s.method.node.name != "__init__" and _is_update(s, name)
        ]
        updates = [s for s in updates if s.method.node.name in members.forward_path]
        if not updates:
            continue
        everywhere = members.stores(name)
        firsts = [s for s in everywhere if s.method.node.name not in members.forward_path]
        if not firsts or any(_restarts(members, store, name) for store in everywhere):
            continue
        carried = Carried(name, updates[0], firsts[0])
        in_place = isinstance(cls.module.parent(carried.store.node), ast.AugAssign)
        if not in_place or _is_number(value_of(carried.first), carried):
            yield carried


def _is_number(first: ast.expr | None, carried: Carried) -> bool:
    """Whether `+=` makes a new object. On a tensor or a list it changes the shared one."""
    if isinstance(first, ast.UnaryOp):
        first = first.operand
    return (
        isinstance(first, ast.Constant) and first.value is not None and not is_buffer(carried.first)
    )


def _is_update(store: Store, name: str) -> bool:
    module = store.method.owner.module
    statement = module.statement(store.node)
    if isinstance(statement, ast.AugAssign):
        return True
    if not isinstance(statement, ast.Assign):
        return False
    value = value_of(store) or statement.value
    return not _is_converted(module, value, name) and _depends_on(module, value, name)


def _is_converted(module: Module, value: ast.expr, name: str) -> bool:
    """Whether it is the old value moved, cast or reshaped, which each call can do again."""
    match value:
        case ast.Call(keywords=options) if any(k.arg == "out" for k in options):
            return True  # It is written in place.
        case ast.Call(args=[inner, *_], keywords=options) if (
            any(k.arg in ("device", "dtype") for k in options)
            and self_attribute(module, inner) == name
        ):
            return True
        case ast.Call(func=ast.Attribute(value=inner, attr=how)) if how not in _ACCUMULATING:
            return _is_converted(module, inner, name)
        case ast.Subscript(value=inner):
            return _is_converted(module, inner, name)
    return self_attribute(module, value) == name


def _depends_on(module: Module, value: ast.expr, name: str) -> bool:
    queue, seen = [value], {value}
    while queue:
        for node in ast.walk(queue.pop()):
            if self_attribute(module, node) == name:
                if getattr(module.parent(node), "attr", None) not in _DESCRIPTIONS:
                    return True
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                fresh = {d.value for d in local_definitions(module, node) if d.value} - seen
                seen |= fresh
                queue += fresh
    return False


def _restarts(members: Members, store: Store, name: str) -> bool:
    """Whether each call starts the attribute afresh, here or in a parent's `forward`."""
    module, method = store.method.owner.module, store.method.node.name
    if method == "__init__" or _is_update(store, name):
        return False
    if method in members.forward_path:
        emptied = isinstance(store.value, ast.Constant) and store.value.value is None
        return emptied or not any(isinstance(n, ast.If) for n in module.ancestors(store.node))
    for user in module.project.mentioning(method):
        for node in user.nodes(ast.Attribute):
            if node.attr == method and self_attribute(user, node.value):
                function = user.function(node)
                caller = method_of(user, function) if function else None
                if (
                    caller
                    and caller.node.name in Members(caller.owner, caller.owner.lineage).forward_path
                ):
                    return True
    return False


def function_instances(cls: Class) -> Iterator[tuple[Store, list[ast.Attribute]]]:
    """Stored instances of an `autograd.Function`, with the places where they are called."""
    members, module = Members(cls, cls.lineage), cls.module
    for name, stores in cls.stores.items():
        for store in stores:
            made = built_class(module, store.value) if name and store.value else None
            if isinstance(made, Class) and _is_function(made):
                reads = (
                    node for method, node in members.mentions(name) if method.owner.module is module
                )
                if calls := [node for node in reads if call_of(module, node)]:
                    yield store, calls


def _is_function(cls: Class) -> bool:
    bases = (base for base in cls.ancestry if isinstance(base, str))
    return cls.find_method("__call__") is None and any(
        base.startswith("torch.autograd.") and base.endswith("Function") for base in bases
    )
