"""Facts of what Python's builtins, `math` and numpy give, and of items of containers."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families, operators, shapes
from rewriter.analysis.facts.call import Call
from rewriter.analysis.facts.fact import Fact, Kind, Symbols
from rewriter.analysis.facts.sizes import combine

_CONSTANTS = {f"{p}.{n}" for p in ("math", "numpy", "torch") for n in ("pi", "e", "inf", "nan")}
_TYPES_AS_DTYPES = {"builtins.int": "int64", "builtins.float": "float64", "builtins.bool": "bool"}
_MATH_INTEGERS = {"ceil", "comb", "factorial", "floor", "gcd", "isqrt", "trunc"}
_MATH_OTHERS = {"frexp", "modf", "prod", "isclose", "isfinite", "isinf", "isnan"}
_NUMPY_ARRAYS = {"arange", "array", "asarray", "empty", "eye", "full", "linspace", "ones", "zeros"}


def is_number_literal(node: ast.AST | None) -> bool:
    node = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def is_shape(fact: Fact) -> bool:
    return shapes.described(fact) is not None


def imported_value(dotted: str) -> Fact | None:
    if dotted in _TYPES_AS_DTYPES:  # As in `dtype=int`.
        return Fact(Kind.DTYPE, dtype=_TYPES_AS_DTYPES[dotted])
    return Fact(Kind.FLOAT) if dotted in _CONSTANTS else operators.dtype_named(dotted)


def item(base: Fact, indices: Sequence[shapes.Index], symbols: Symbols) -> Fact:
    """`base[indices]`, for any type of base."""
    if base.within(Kind.SHAPED | Kind.NONE):
        return shapes.subscript(replace(base, kind=base.kind & Kind.SHAPED), indices, symbols)
    if len(indices) != 1:
        return symbols.unknown()
    (index,) = indices
    if isinstance(index, shapes.Slice):
        return _sliced(base, index, symbols)
    return _one_item(base, index, symbols)


def _sliced(base: Fact, index: shapes.Slice, symbols: Symbols) -> Fact:
    shape, bounds = shapes.described(base), _constant_slice(index)
    if bounds and base.items is not None:
        return Fact.sequence(base.items[bounds])
    if bounds and shape and _is_prefix(bounds, len(shape.dims)):
        return Fact.sequence([Fact.integer(size) for size in shape.dims[: bounds.stop]])
    if base.kind != Kind.LIST:
        return symbols.unknown()
    return replace(symbols.unknown(Kind.LIST), item=Fact(Kind.INT) if shape else base.item)


def _constant_slice(index: shapes.Slice) -> slice | None:
    start, stop, step = bounds = [part.constant if part else None for part in index.parts]
    valid = all(bound is None or type(bound) is int for bound in bounds) and step != 0
    return slice(start, stop, step) if valid else None


def _is_prefix(bounds: slice, length: int) -> bool:
    """Whether a slice is `[:k]`, for some `k` up to a length."""
    return not bounds.start and not bounds.step and 0 < (bounds.stop or 0) <= length


def _one_item(base: Fact, index: Fact, symbols: Symbols) -> Fact:
    position = index.whole_constant
    if shape := shapes.described(base):
        size = None if position is None else shape.size(position)
        return Fact.integer(size or symbols.size()) if index.kind == Kind.INT else symbols.unknown()
    if base.items and position is not None and -len(base.items) <= position < len(base.items):
        return base.items[position]
    common = symbols.join(base.items, base) if base.items else base.item
    may_be_slice = base.kind != Kind.OTHER and not index.within(Kind.NUMBER | Kind.TENSOR)
    return symbols.loosened(common) if common and not may_be_slice else symbols.unknown()


def unpacked(base: Fact, position: int | None, symbols: Symbols) -> Fact:
    """What iterating over a value gives, at one position or at any."""
    if not base.within(Kind.SHAPED | Kind.LIST):
        return symbols.unknown()
    return item(base, [Fact(Kind.INT) if position is None else Fact.literal(position)], symbols)


def call(dotted: str, arguments: Sequence[Fact], symbols: Symbols) -> Fact | None:
    package, _, name = dotted.partition(".")
    if package == "numpy":
        return symbols.unknown(Kind.ARRAY) if name in _NUMPY_ARRAYS else None
    if package == "math":
        kind = Kind.INT if name in _MATH_INTEGERS else Kind.FLOAT
        return None if name in _MATH_OTHERS else symbols.unknown(kind)
    match name, arguments:
        case "len", [sized]:
            return Fact.integer(sized.shape.size(0) or symbols.size())
        case "int" | "round", [value]:
            return value if value.kind == Kind.INT else symbols.unknown(Kind.INT)
        case "float", [text] if text.constant in ("inf", "-inf", "nan"):
            return Fact.literal(float(text.constant))
        case "float", _:
            return Fact(Kind.FLOAT)
        case "bool", _:
            return Fact(Kind.BOOL)
        case "abs", [value] if value.is_tensor:
            return operators.apply(Call("abs", arguments, {}, symbols))
        case "abs", [value] if value.is_number:
            return replace(symbols.unknown(value.kind), value=symbols.size())
        case "min" | "max", [_, _, *_]:
            joined = symbols.join(arguments, object())
            values = [argument.value for argument in arguments if argument.value]
            whole = len(values) == len(arguments)
            return replace(joined, value=combine(name, values)) if whole else joined
        case "list" | "tuple", [value] if value.kind == Kind.LIST:
            return value
        case "list" | "tuple" | "sorted", _:
            return symbols.unknown(Kind.LIST)
        case "sum", [value] if value.item and value.item.kind == Kind.INT:
            return Fact.integer(symbols.number())
    return None


def as_receiver(fact: Fact, method: str) -> Fact | None:
    """The receiver of a method call as a tensor, if the call shows that it is one."""
    shows = method in torch_api.TENSOR_ONLY_METHODS and fact.kind & Kind.TENSOR and not fact.layer
    return replace(fact, kind=Kind.TENSOR) if shows or fact.is_tensor else None


def array_method(receiver: Fact, method: str, symbols: Symbols) -> Fact | None:
    """What a method gives that tensors and numpy arrays both have, with one meaning."""
    if method not in ("flatten", "ravel") or not receiver.kind & Kind.SHAPED:
        return None
    return replace(symbols.unknown(receiver.kind & Kind.SHAPED), shape=symbols.shape(1))


def with_hidden_arguments(name: str | None, receiver: Fact | None, symbols: Symbols) -> Fact | None:
    """The result of a torch call whose arguments are behind `*` or `**`."""
    if name and name.removeprefix("new_") in torch_api.SIZED_FACTORIES:
        return replace(symbols.unknown(Kind.TENSOR), fresh=True)
    if receiver and name in families.RESHAPES:
        return replace(symbols.unknown(Kind.TENSOR), dtype=receiver.dtype, device=receiver.device)
    return None
