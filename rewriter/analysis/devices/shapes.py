"""Ranks and dtypes, as far as devices depend on them.

A 0-dim tensor works from the CPU, and a buffer of integers ignores `model.half()`.
"""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING

from rewriter.analysis.calls import argument
from rewriter.analysis.devices import operators
from rewriter.analysis.devices.spellings import last_name
from rewriter.analysis.devices.values import NUMBERS, Kind
from rewriter.analysis.torch_api import SIZED_FACTORIES

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

_FIXED_RANKS = {"eye": 2, "randperm": 1, "scalar_tensor": 0, "tril_indices": 2, "triu_indices": 2}
_INDEX_FACTORIES = ("randint", "randperm", "tril_indices", "triu_indices")


def factory_rank(frame: Frame, node: ast.Call, name: str) -> int | None:
    if name in SIZED_FACTORIES or name in ("rand", "randn"):
        size = argument(node, None, "size")
        return size_rank(frame, [size] if size else node.args[: 1 if name == "full" else None])
    data = argument(node, 0, "data")
    is_listed = name.endswith("Tensor") and isinstance(data, ast.List)
    if data and (name in operators.DATA_FACTORIES or is_listed):
        return _data_rank(frame, data)
    return _FIXED_RANKS.get(name, 1 if name in operators.COMPUTED_FACTORIES else None)


def size_rank(frame: Frame, sizes: list[ast.expr]) -> int | None:
    """The rank that these size arguments give."""
    match sizes:
        case [ast.Tuple(elts=parts) | ast.List(elts=parts)]:
            sizes = parts
        case [only]:
            is_whole = re.search(r"(?i)(shape|sizes|dims|^size)$", frame.text(only))
            if is_whole or frame.values[only].kind is Kind.CONTAINER:
                return None
    return None if any(isinstance(size, ast.Starred) for size in sizes) else len(sizes)


def _data_rank(frame: Frame, data: ast.expr) -> int | None:
    match data:
        case ast.ListComp(elt=inner) | ast.List(elts=[inner, *_]) | ast.Tuple(elts=[inner, *_]):
            return 1 + (_data_rank(frame, inner) or 0)
        case ast.BinOp() if frame.values[data].kind is Kind.UNKNOWN:
            return 0
    value = frame.values[data]
    return 0 if value.kind is Kind.PLAIN else 1 if value == NUMBERS else None


def makes_integers(node: ast.Call, name: str) -> bool:
    """Whether a factory is known to give integers or booleans."""
    if dtype := argument(node, None, "dtype"):
        return last_name(dtype) in operators.INTEGER_TYPES
    if name in operators.DATA_FACTORIES or name == "arange":
        return all(map(_is_integer_literal, node.args))
    return name in _INDEX_FACTORIES or operators.LEGACY_TYPES.get(name) in operators.INTEGER_TYPES


def _is_integer_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.List | ast.Tuple):
        return bool(node.elts) and all(map(_is_integer_literal, node.elts))
    number = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(number, ast.Constant) and isinstance(number.value, int)
