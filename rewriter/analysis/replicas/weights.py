"""A module's parameters in the order of `parameters()`, as far as its constructors show them."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from rewriter.analysis.calls import callee
from rewriter.analysis.classes import Class, Store
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.containers import added_by, contents
from rewriter.analysis.replicas.layers import first_parameter, is_weightless, layer_name
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    built_class,
    first_binding,
    is_buffer,
    origin,
    self_attribute,
    value_of,
)

_CONTAINERS = ("Sequential", "ModuleList", "ParameterList", "ModuleDict", "ParameterDict")
_REPARAMETRIZING = {"weight_norm", "spectral_norm", "parametrize", "prune", "quantize_dynamic"}
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Weight:
    """A stretch of a module's parameters."""

    path: str  # From the module to the first of them, as in `.net[0].weight`.
    known: bool = True  # If not, the path ends at a part that may or may not have parameters.
    certain: bool = True  # It exists in every instance.
    unless_empty: bool = False  # Only an empty container can be without it.
    foreign: bool = False  # It was built elsewhere, and so can have any dtype.

    def under(self, step: str) -> Weight:
        return replace(self, path=step + self.path)


_UNKNOWN = Weight("", known=False, certain=False)
_FOREIGN = replace(_UNKNOWN, foreign=True)


def has_weights(module: Module, value: ast.expr) -> bool:
    """Whether an expression builds a parameter, or a layer that is known to have one."""
    return any(weight.known for weight in _of_value(module, value, 0))


def weights_of(cls: Class, depth: int = 0) -> list[Weight]:
    """The module's own parameters first, and then each child's."""
    members = Members(cls, cls.lineage)
    own: list[Weight] = []
    children: list[Weight] = []
    for base in members.foreign_bases:
        path = first_parameter(layer_name(base), None)
        own.append(Weight(path) if path else _UNKNOWN)
    reparametrized = _reparametrizes(members)
    stores = [(name, s) for c in cls.lineage for name, found in c.stores.items() for s in found]
    for name, store in sorted(stores, key=lambda pair: _moment(members, pair[1])):
        value, module = value_of(store), store.method.owner.module
        if is_buffer(store) or (value and members.holds(module, value) is Holds.PLAIN):
            continue
        found = _of_value(module, value, depth) if value and name.isidentifier() else [_UNKNOWN]
        if (reparametrized and found) or (found == [_FOREIGN] and not members.is_called(name)):
            found = [_UNKNOWN]
        elif not _always_runs(store) or len(members.stores(name)) > 1:
            found = [replace(weight, certain=False, unless_empty=False) for weight in found]
        is_parameter = value and layer_name(built_class(module, value)) == "Parameter"
        (own if is_parameter else children).extend(weight.under(f".{name}") for weight in found)
    return own + children


def _moment(members: Members, store: Store) -> tuple[int, int, int]:
    """When a store runs: bases first, a helper where the constructor names it, others last."""
    method = store.method
    rank = -members.relatives.index(method.owner)
    if method.node.name == "__init__":
        return rank, store.node.lineno, 0
    constructor = method.owner.methods.get("__init__")
    calls = [
        node.lineno for user, node in members.mentions(method.node.name) if user == constructor
    ]
    return (rank, min(calls), store.node.lineno) if calls else (1, store.node.lineno, 0)


def _always_runs(store: Store) -> bool:
    module, function = store.method.owner.module, store.method.node
    exits = (
        n
        for n in ast.walk(function)
        if isinstance(n, ast.Return) and module.function(n) is function
    )
    if module.statement(store.node) not in function.body or any(
        n.lineno < store.node.lineno for n in exits
    ):
        return False
    constructor = store.method.owner.methods.get("__init__")
    return store.method == constructor or any(
        isinstance(statement, ast.Expr)
        and isinstance(statement.value, ast.Call)
        and self_attribute(module, statement.value.func) == function.name
        for statement in (constructor.node.body if constructor else ())
    )


def _reparametrizes(members: Members) -> bool:
    """Whether a `weight` may be computed from other parameters, and lag behind a move."""
    return any(
        isinstance(node, ast.Call)
        and not _REPARAMETRIZING.isdisjoint(ast.unparse(node.func).split("."))
        and not any(isinstance(layer, ast.Call) for layer in node.args)
        for method in members.all_methods()
        if not _REPARAMETRIZING.isdisjoint(method.owner.module.words)
        for node in ast.walk(method.node)
    )


def _of_value(module: Module, value: ast.expr, depth: int) -> list[Weight]:
    call, made, depth = origin(module, value), built_class(module, value), depth + 1
    if depth > _MAX_DEPTH:
        return [_UNKNOWN]
    if isinstance(call, ast.IfExp):
        first, second = (_of_value(module, arm, depth) for arm in (call.body, call.orelse))
        return (
            first if first == second else [_FOREIGN if _FOREIGN in (*first, *second) else _UNKNOWN]
        )
    if isinstance(made, Class):
        return weights_of(made, depth) if made.is_module else [_UNKNOWN]
    if not isinstance(call, ast.Call):
        return [] if isinstance(call, ast.Constant) else [_FOREIGN]
    if not (name := layer_name(made)):
        return _of_builder(module, call, depth)
    if name in _CONTAINERS:
        return _of_container(module, call, name == "Sequential", depth)
    if name in ("TransformerEncoder", "TransformerDecoder") and call.args:
        return [weight.under(".layers[0]") for weight in _of_value(module, call.args[0], depth)]
    if (path := first_parameter(name, call)) is not None:
        return [Weight(path)]
    return [] if is_weightless(name) or name.endswith("Loss") else [_UNKNOWN]


def _of_builder(module: Module, call: ast.Call, depth: int) -> list[Weight]:
    """The weights of what a function of the project returns."""
    if not (found := callee(module, call)):
        return [_FOREIGN]
    match [node for node in ast.walk(found.function) if isinstance(node, ast.Return)]:
        case [ast.Return(value=ast.expr() as value)]:
            return _of_value(found.module, value, depth)
    return [_UNKNOWN]


def _of_container(module: Module, call: ast.Call, sequential: bool, depth: int) -> list[Weight]:
    match call.args:
        case []:
            return _of_appended(module, module.parent(call), depth)
        case [ast.Starred(value=items)]:
            pass
        case [items] if not sequential or contents(module, origin(module, items))[0]:
            pass
        case _:
            return _of_items(module, call.args, depth)
    variable = first_binding(module, items)
    display = (variable and variable.assigned) or items
    shape, elements = contents(module, display)
    grown = [_UNKNOWN] if display is not items else []  # A variable may have gained more.
    match display:
        case ast.ListComp() | ast.GeneratorExp():
            return _repeated(_of_value(module, display.elt, depth)) + grown
        case ast.List(elts=[]) if variable:
            return _of_appended(module, variable.binder, depth)
        case ast.Dict(keys=keys) if not sequential and all(
            isinstance(k, ast.Constant) for k in keys
        ):
            steps = [f"[{module.source.segment(key)}]" for key in keys if key]
            pairs = zip(steps, elements, strict=True)
            return [w.under(step) for step, e in pairs for w in _of_value(module, e, depth)] + grown
    is_literal = isinstance(display, ast.List | ast.Tuple | ast.Call) and not any(
        isinstance(node, ast.comprehension)
        or (isinstance(node, ast.List) and isinstance(module.parent(node), ast.BinOp | ast.IfExp))
        for node in ast.walk(display)
    )
    if (
        shape
        and is_literal
        and (sequential or shape != "dict")
        and not _is_reordered(module, items)
    ):
        return _of_items(module, elements, depth) + grown
    return [_UNKNOWN]


def _of_items(module: Module, items: list[ast.expr], depth: int) -> list[Weight]:
    weights: list[Weight] = []
    for position, item in enumerate(items):
        if isinstance(item, ast.Starred):  # Later positions are not known.
            return [*weights, _UNKNOWN]
        weights += [weight.under(f"[{position}]") for weight in _of_value(module, item, depth)]
    return weights


def _repeated(weights: list[Weight]) -> list[Weight]:
    """The weights of a container of any number of such elements."""
    return [replace(w.under("[0]"), certain=False, unless_empty=w.certain) for w in weights]


def _mentions(module: Module, container: ast.expr) -> list[ast.expr]:
    """The same variable or attribute, wherever its function names it."""
    nodes = ast.walk(module.scope(container).frame.node)
    text = ast.unparse(container)
    same = (n for n in nodes if isinstance(n, ast.Name | ast.Attribute) and ast.unparse(n) == text)
    return sorted(same, key=lambda node: node.lineno)


def _is_reordered(module: Module, container: ast.expr) -> bool:
    parents = (module.parent(node) for node in _mentions(module, container))
    return any(
        getattr(parent, "attr", "") in ("insert", "reverse", "pop", "remove", "add_module")
        or (isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load))
        for parent in parents
    )


def _of_appended(module: Module, assignment: ast.AST, depth: int) -> list[Weight]:
    """The first weights of a container that starts empty, from what is appended to it."""
    if not isinstance(assignment, ast.Assign) or _is_reordered(module, assignment.targets[0]):
        return [_UNKNOWN]
    block = module.block(assignment)
    found: list[Weight] = []
    previous: ast.AST | None = None
    for mention in _mentions(module, assignment.targets[0]):
        if not (added := added_by(module, mention)):
            continue
        statement = module.statement(mention)
        step = next((s for s in (statement, *module.ancestors(statement)) if s in block), None)
        if found and step is previous:
            continue
        first, previous = _of_value(module, added[0], depth), step
        # After a loop that never runs, a later layer is first, and must have the same weight.
        if not first or (found and first[0] != found[0]):
            return [_UNKNOWN]
        if step is statement:
            return [*(weight.under("[0]") for weight in first[: 1 if found else None]), _UNKNOWN]
        if not isinstance(step, ast.For) or statement not in step.body:
            return [_UNKNOWN]
        found = first
    return _repeated(found) or [_UNKNOWN]
