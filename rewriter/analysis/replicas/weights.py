"""Which parameter `next(module.parameters())` gives, where the constructors show it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rewriter.analysis.calls import argument
from rewriter.analysis.classes import Class, Store
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.containers import contents
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    built_class,
    local_definitions,
    origin,
    self_attribute,
    value_of,
)

# The first parameter of torch's layers, by the name of the class.
_FIRST_PARAMETER = {
    r"(Linear|Bilinear|Conv(Transpose)?\dd|Embedding(Bag)?|PReLU)": ".weight",
    r"(BatchNorm\dd|SyncBatchNorm|GroupNorm|LayerNorm|RMSNorm)": ".weight",
    r"(RNN|LSTM|GRU)": ".weight_ih_l0",
    r"(RNN|LSTM|GRU)Cell": ".weight_ih",
    r"MultiheadAttention": ".in_proj_weight",
    r"Transformer(En|De)coderLayer": ".self_attn.in_proj_weight",
    r"Transformer": ".encoder.layers[0].self_attn.in_proj_weight",
    r"Parameter": "",
}
_WEIGHTLESS = re.compile(
    r".*(Pool|Pad|Dropout|Upsampl|Shuffle|shuffle|Loss|latten|Soft|Hard|Sigmoid|Tanh).*|Identity"
    r"|(Leaky|R)?ReLU6?|[CSG]?ELU|SiLU|GLU|Mish|Threshold|Fold|Unfold|CosineSimilarity|Buffer"
)
# Keywords that can take the first parameter away, and how many arguments come before them.
_OPTIONAL_WEIGHTS = {"Norm": (3, ("affine", "elementwise_affine")), "Multi": (6, ("kdim", "vdim"))}
_REPARAMETRIZING = {"weight_norm", "spectral_norm", "parametrize", "prune", "quantize_dynamic"}
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Weight:
    """A stretch of a module's parameters, in order."""

    path: str  # From the module to the first of them, as in `.net[0].weight`.
    known: bool = True  # If not, the path ends at a part that may or may not have parameters.
    certain: bool = True  # It exists in every instance.
    exists_if_any: bool = False  # Only an empty container can be without it.

    def under(self, step: str) -> Weight:
        return replace(self, path=step + self.path)


_UNKNOWN = Weight("", known=False, certain=False)


def has_weights(module: Module, value: ast.expr) -> bool:
    """Whether an expression builds a parameter, or a layer that is known to have one."""
    return any(weight.known for weight in _of_value(module, value, 0))


def weights_of(members: Members, depth: int = 0) -> list[Weight]:
    """In the order of `parameters()`: the module's own first, and then each child's."""
    cls = members.cls
    own: list[Weight] = []
    children: list[Weight] = []
    for base in cls.ancestry:
        if isinstance(base, str) and base.rpartition(".")[2] not in (
            "Module",
            "ABC",
            "Generic",
            "object",
        ):
            path = _first_parameter(base) if "Norm" not in base else None
            own.append(Weight(path) if path else _UNKNOWN)
    for name, store in _in_construction_order(members):
        value, module = value_of(store), store.method.owner.module
        if isinstance(store.node, ast.Call) and ast.unparse(store.node.func).endswith("_buffer"):
            continue
        if value is not None and members.holds(module, value) is Holds.PLAIN:
            continue
        found = _of_value(module, value, depth + 1) if value and name.isidentifier() else [_UNKNOWN]
        if _is_reparametrized(members) and found:
            found = [_UNKNOWN]
        elif not _always_runs(store) or len(members.stores(name)) > 1:
            found = [replace(weight, certain=False, exists_if_any=False) for weight in found]
        group = own if _makes_parameter(module, value) else children
        group += [weight.under(f".{name}") for weight in found]
    return own + children


def _makes_parameter(module: Module, value: ast.expr | None) -> bool:
    return value is not None and any(
        isinstance(node, ast.Call) and (module.qualified(node.func) or "").endswith(".Parameter")
        for node in ast.walk(origin(module, value))
    )


def _in_construction_order(members: Members) -> Iterator[tuple[str, Store]]:
    """The stores of the constructors, bases first, and then all others."""
    stores = [
        (store.method.node.name != "__init__", rank, store.node.lineno, name, store)
        for rank, cls in enumerate(reversed(members.cls.lineage))
        for name, found in cls.stores.items()
        for store in found
    ]
    placed = []
    for is_helper, rank, line, name, store in stores:
        constructor = store.method.owner.methods.get("__init__")
        if is_helper and constructor:  # It runs where the constructor first names it.
            calls = [
                n.lineno for m, n in members.mentions(store.method.node.name) if m == constructor
            ]
            if calls:
                placed.append(((rank, min(calls), line), name, store))
                continue
        placed.append(((len(members.relatives) if is_helper else rank, line, 0), name, store))
    return ((name, store) for _, name, store in sorted(placed, key=lambda entry: entry[0]))


def _always_runs(store: Store) -> bool:
    module, method = store.method.owner.module, store.method
    if module.statement(store.node) not in method.node.body:
        return False
    if any(
        isinstance(n, ast.Return)
        and n.lineno < store.node.lineno
        and module.function(n) is method.node
        for n in ast.walk(method.node)
    ):
        return False
    constructor = method.owner.methods.get("__init__")
    return method == constructor or any(
        isinstance(statement, ast.Expr)
        and isinstance(statement.value, ast.Call)
        and self_attribute(module, statement.value.func) == method.node.name
        for statement in (constructor.node.body if constructor else ())
    )


def _is_reparametrized(members: Members) -> bool:
    """Whether `weight` may be computed from other parameters, and lag behind a move."""
    return any(
        isinstance(node, ast.Call)
        and not _REPARAMETRIZING.isdisjoint(ast.unparse(node.func).split("."))
        and not any(isinstance(layer, ast.Call) for layer in node.args)
        for method in members.all_methods()
        if not _REPARAMETRIZING.isdisjoint(method.owner.module.words)
        for node in ast.walk(method.node)
    )


def _first_parameter(dotted: str) -> str | None:
    name = dotted.rpartition(".")[2] if dotted.startswith("torch.nn.") else ""
    return next(
        (path for names, path in _FIRST_PARAMETER.items() if re.fullmatch(names, name)), None
    )


def _of_value(module: Module, value: ast.expr, depth: int) -> list[Weight]:
    call, made = origin(module, value), built_class(module, value)
    if depth > _MAX_DEPTH:
        return [_UNKNOWN]
    if isinstance(call, ast.IfExp):
        arms = [_of_value(module, arm, depth + 1) for arm in (call.body, call.orelse)]
        return arms[0] if arms[0] == arms[1] else [_UNKNOWN]
    if isinstance(made, Class):
        return weights_of(Members(made, made.lineage), depth) if made.is_module else [_UNKNOWN]
    if not isinstance(call, ast.Call) or not made or not made.startswith("torch.nn."):
        return [_UNKNOWN]
    name = made.removesuffix(".from_pretrained").rpartition(".")[2]
    if name in ("Sequential", "ModuleList", "ParameterList", "ModuleDict", "ParameterDict"):
        return _of_container(module, call, depth)
    if name in ("TransformerEncoder", "TransformerDecoder") and (
        layer := argument(call, 0, f"{name[11:].lower()}_layer")
    ):
        return [weight.under(".layers[0]") for weight in _of_value(module, layer, depth + 1)]
    for word, (position, keywords) in _OPTIONAL_WEIGHTS.items():
        if word in name and (
            len(call.args) > position - (name in ("LayerNorm", "RMSNorm"))
            or any(k.arg in (*keywords, None) for k in call.keywords)
        ):
            return [_UNKNOWN]
    path = _first_parameter(f"torch.nn.{name}")
    return [Weight(path)] if path is not None else [] if _WEIGHTLESS.fullmatch(name) else [_UNKNOWN]


def _of_container(module: Module, call: ast.Call, depth: int) -> list[Weight]:
    """The weights of a `Sequential`, `ModuleList` or `ModuleDict`."""
    match call.args:
        case []:
            return _of_appended(module, module.parent(call), depth)
        case [ast.Starred(value=items)]:
            pass
        case [items] if (
            not (module.qualified(call.func) or "").endswith("Sequential")
            or contents(module, origin(module, items))[0]
        ):
            pass
        case _:
            return _of_items(module, call.args, depth)
    source = origin(module, items)
    match source:
        case ast.ListComp() | ast.GeneratorExp():
            return _repeated(_of_value(module, source.elt, depth + 1))
        case ast.List(elts=[]) if definitions := local_definitions(module, items):
            return _of_appended(module, definitions[0].binder, depth)
        case ast.List() | ast.Tuple():
            return [
                *_of_items(module, source.elts, depth),
                *([_UNKNOWN] if source is not items else []),
            ]
        case ast.Dict(keys=keys) if all(isinstance(key, ast.Constant) for key in keys):
            steps = [f"[{module.source.segment(key)}]" for key in keys if key]
            return [
                w.under(s)
                for s, v in zip(steps, source.values, strict=True)
                for w in _of_value(module, v, depth + 1)
            ]
        case ast.Call() if (shape := contents(module, source))[0] == "dict" and not any(
            isinstance(a, ast.ListComp | ast.DictComp | ast.GeneratorExp) for a in source.args
        ):
            if (module.qualified(call.func) or "").endswith("Sequential"):
                return _of_items(module, shape[1], depth)
    return [_UNKNOWN]


def _of_items(module: Module, items: list[ast.expr], depth: int) -> list[Weight]:
    weights = []
    for position, item in enumerate(items):
        if isinstance(item, ast.Starred):  # Later positions are not known.
            return [*weights, _UNKNOWN]
        weights += [weight.under(f"[{position}]") for weight in _of_value(module, item, depth + 1)]
    return weights


def _repeated(weights: list[Weight]) -> list[Weight]:
    """The weights of a container of any number of such elements."""
    return [
        replace(w.under("[0]"), certain=False, exists_if_any=w.certain or w.exists_if_any)
        for w in weights
    ]


def _of_appended(module: Module, assignment: ast.AST, depth: int) -> list[Weight]:
    """The weights of a container that starts empty, as its first `append` shows them."""
    function = module.function(assignment)
    if not isinstance(assignment, ast.Assign) or function is None:
        return [_UNKNOWN]
    target = ast.unparse(assignment.targets[0])
    changes = [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Name | ast.Attribute)
        and node.lineno > assignment.lineno
        and ast.unparse(node) == target
    ]
    changes.sort(key=lambda node: node.lineno)
    if not changes or any(
        getattr(module.parent(n), "attr", "") in ("insert", "reverse", "pop") for n in changes
    ):
        return [_UNKNOWN]
    match statement := module.statement(changes[0]):
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append"), args=[item])):
            items = [item]
        case (
            ast.Expr(
                value=ast.Call(func=ast.Attribute(attr="extend"), args=[ast.List(elts=[item, *_])])
            )
            | ast.AugAssign(value=ast.List(elts=[item, *_]))
        ):
            items = [item]
        case _:
            return [_UNKNOWN]
    found, holder = _of_value(module, items[0], depth + 1), module.parent(statement)
    block = module.block(assignment)
    if statement in block:
        return [*(weight.under("[0]") for weight in found), _UNKNOWN]
    # After a loop that never runs, a later layer is first: it must have a weight at that path.
    later = [
        module.statement(n)
        for n in changes
        if (holder not in module.ancestors(n)
        and getattr(module.parent(n), "attr", "") in ("append", "extend"))
        or (isinstance(module.parent(n), ast.AugAssign)
        and holder not in module.ancestors(n))
    ]
    if not isinstance(holder, ast.For) or holder not in block or not found:
        return [_UNKNOWN]
    match later:
        case []:
            return _repeated(found)
        case [ast.Expr(value=ast.Call(args=[last])) as first, *_] if (
            first in block and _of_value(module, last, depth + 1)[:1] == found[:1]
        ):
            return [found[0].under("[0]"), _UNKNOWN]
    return [_UNKNOWN]
