"""Facts of what Python's builtins, `math` and numpy give, and of items of containers."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families, operators, shapes
from rewriter.analysis.facts.call import Call
from rewriter.analysis.facts.fact import Fact, Kind, Layer, Symbols
from rewriter.analysis.facts.sizes import Size, combine

_CONSTANTS = {f"{p}.{n}" for p in ("math", "numpy", "torch") for n in ("pi", "e", "inf", "nan")}
_MATH_INTEGERS = {"ceil", "comb", "factorial", "floor", "gcd", "isqrt", "trunc"}
_MATH_OTHERS = {"frexp", "modf", "prod", "isclose", "isfinite", "isinf", "isnan"}
_NUMPY_ARRAYS = {"arange", "array", "asarray", "empty", "eye", "full", "linspace", "ones", "zeros"}


def is_number_literal(node: ast.AST | None) -> bool:
    node = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def is_shape(fact: Fact) -> bool:
    return shapes.described(fact) is not None


def imported_value(dotted: str) -> Fact | None:
    if dotted in ("builtins.int", "builtins.float", "builtins.bool"):  # As in `dtype=int`.
        name = {"int": "int64", "float": "float64"}.get(dotted.removeprefix("builtins."), "bool")
        return Fact(Kind.DTYPE, dtype=name)
    return Fact(Kind.FLOAT) if dotted in _CONSTANTS else operators.dtype_named(dotted)


def item(base: Fact, indices: Sequence[shapes.Index], symbols: Symbols) -> Fact:
    """`base[indices]`, for any type of base."""
    if base.within(Kind.SHAPED | Kind.NONE):
        return shapes.subscript(replace(base, kind=base.kind & Kind.SHAPED), indices, symbols)
    if len(indices) != 1:
        return symbols.unknown()
    index, whole = indices[0], shapes.described(base)
    if isinstance(index, shapes.Slice):
        parts = (index.start, index.stop, index.step)
        bounds = [part.constant if part else None for part in parts]
        if all(bound is None or type(bound) is int for bound in bounds) and bounds[2] != 0:
            if base.items is not None:
                return Fact.sequence(base.items[slice(*bounds)])
            if (
                whole
                and not bounds[0]
                and not bounds[2]
                and 0 < (bounds[1] or 0) <= len(whole.dims)
            ):
                return Fact.sequence([Fact.integer(size) for size in whole.dims[: bounds[1]]])
        is_list = base.kind == Kind.LIST
        common = Fact(Kind.INT) if whole else base.item
        return replace(symbols.unknown(Kind.LIST), item=common) if is_list else symbols.unknown()
    position = index.constant if type(index.constant) is int else None
    if whole:
        size = None if position is None else whole.size(position)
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
            return Fact.integer(Size.of(symbols.new("n")))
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


def torch_layer(
    name: str, arguments: Sequence[Fact], keywords: Mapping[str, Fact], symbols: Symbols
) -> Fact | None:
    """What constructing `torch.<name>` gives, for a class of `torch.nn`."""
    package, _, name = name.rpartition(".")
    if package != "nn":
        return None
    if name in ("ModuleList", "ParameterList"):
        common = (
            arguments and arguments[0].kind == Kind.LIST and unpacked(arguments[0], None, symbols)
        )
        return replace(symbols.unknown(Kind.LIST), item=common or None)
    return Fact(Kind.LAYER, layer=Layer(name, tuple(arguments), tuple(keywords.items())))
