"""Operators that name dims: reductions, scans and reshapes. The dims shift past the loop's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import fx

from rewriter.analysis.facts import families, shapes
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.elementwise import broadcasting
from rewriter.vectorize.batch.layout import (
    REST,
    Value,
    dim_argument,
    item_dim,
    item_positions,
    leading,
    past_axes,
    permuted,
)
from rewriter.vectorize.batch.reasons import cannot_broadcast
from rewriter.vectorize.graph import shown
from rewriter.vectorize.memory import shrinks_growth
from rewriter.vectorize.refusal import NeedsFacts

_ONE_DIM_ONLY = {"argmax", "argmin", "prod", "any", "all", "norm", "linalg.norm"}
_DIM_NAMES = ("dim", "dims", "axis")


def _source(batcher: Batcher, node: fx.Node) -> Value:
    value = batcher.value(g.operand(node))
    varying_tensor = bool(value.axes) and value.fact.is_tensor
    # What holds a large temporary is left to `vmap`, which can go in chunks.
    if not varying_tensor or value.padded or shrinks_growth(batcher.record, node):
        raise cannot_broadcast(node)
    return leading(batcher.code, value) if value.rank is None else value


def _given(node: fx.Node, position: int | None, *names: str) -> Any:
    """An argument by name or position, or None."""
    for name in names:
        if name in node.kwargs:
            return node.kwargs[name]
    return node.args[position] if position and position < len(node.args) else None


def _dims(batcher: Batcher, node: fx.Node, given: Any) -> list[int]:
    dims = shapes.constants(shapes.listed([batcher.fact(given)]))
    if not dims:
        raise NeedsFacts(f"the dims in {shown(node)} are not constants")
    return dims


def _with_dim(batcher: Batcher, node: fx.Node, tensor: fx.Node, position: int, dim: Any) -> fx.Node:
    """The same call on another tensor and dim, the dim given as it was."""
    arguments, keywords = [tensor, *batcher.fixed(node.args[1:])], dict(batcher.fixed(node.kwargs))
    if len(arguments) > position:
        arguments[position] = dim
    else:
        keywords[next((name for name in _DIM_NAMES if name in keywords), "dim")] = dim
    return batcher.code.like(node, arguments, keywords)


def reduction(batcher: Batcher, node: fx.Node) -> Value:
    name = g.operation(node)
    position, keep_position = families.REDUCTIONS[name]
    given = _given(node, position, *_DIM_NAMES)
    if name in ("max", "min") and (batcher.fact(given).is_tensor or "other" in node.kwargs):
        return broadcasting(batcher, node)
    value = _source(batcher, node)
    keep = batcher.fact(_given(node, keep_position, "keepdim", "keepdims")).constant
    flag_as_dim = isinstance(batcher.fact(given).constant, bool)  # As in `x.std(False)`.
    if keep not in (None, True, False) or flag_as_dim:
        raise cannot_broadcast(node)
    if given is None:
        return _whole_reduction(batcher, node, value, bool(keep))
    dims = [item_dim(value, dim) for dim in _dims(batcher, node, given)]
    code = _with_dim(batcher, node, value.code, position, dim_argument(dims))
    gone = set() if keep or value.rank is None else {dim % len(value.layout) for dim in dims}
    layout = [label for position, label in enumerate(value.layout) if position not in gone]
    return batcher.result(node, code, value, layout)


def _whole_reduction(batcher: Batcher, node: fx.Node, value: Value, keep: bool) -> Value:
    """With no dim given, each trip's value is reduced whole, but the axes must stay."""
    name = g.operation(node)
    if keep or (value.rank != 1 and _may_be_matrix_norm(batcher, node)):
        raise cannot_broadcast(node)
    if value.rank in (0, None) or (value.rank != 1 and name in _ONE_DIM_ONLY):
        value = batcher.flattened(value, 1)
    dims = dim_argument(item_positions(value.layout))
    if name in ("max", "min"):  # These share the gradient among ties, as the dim-less ones do.
        code = batcher.code.method(f"a{name}", value.code, dim=dims)
    else:
        code = _with_dim(batcher, node, value.code, families.REDUCTIONS[name][0], dims)
    return batcher.result(node, code, value, value.axes)


def _may_be_matrix_norm(batcher: Batcher, node: fx.Node) -> bool:
    """Such a norm is not that of the flattened elements."""
    name = g.operation(node)
    if "norm" not in name:
        return False
    order = batcher.fact(_given(node, 1, "p", "ord")).constant
    return bool(order == "nuc" or (name == "linalg.norm" and order is not None))


def along_dim(batcher: Batcher, node: fx.Node) -> Value:
    position, default = families.ALONG_DIM[g.operation(node)]
    value, given = _source(batcher, node), _given(node, position, *_DIM_NAMES)
    spread_out = g.operation(node) == "flip" and len(node.args) > position + 1  # `x.flip(0, 1)`
    if (given is None and default is None) or spread_out:
        raise NeedsFacts(f"{shown(node)} names no single dim")
    own = [default] if given is None and default is not None else _dims(batcher, node, given)
    dims = [item_dim(value, dim) for dim in own]
    dim = tuple(dims) if isinstance(given, tuple | list) else dims[0]
    return batcher.result(node, _with_dim(batcher, node, value.code, position, dim), value)


def part_of_pair(batcher: Batcher, node: fx.Node) -> Value:
    """`.values` or `[0]` of what `max(dim)` gives."""
    pair = batcher.value(g.operand(node))
    if g.operation(g.operand(node)) not in ("max", "min"):
        raise cannot_broadcast(node)
    part = batcher.code.like(node, [pair.code, *batcher.fixed(node.args[1:])], {})
    return batcher.result(node, part, pair)


def reshape(batcher: Batcher, node: fx.Node) -> Value:
    name, code = g.operation(node), batcher.code
    value = leading(code, _source(batcher, node))
    given = [*node.args[1:], *node.kwargs.values()]
    if name in ("view", "reshape"):
        return _to_sizes(batcher, node, value, given)
    if name in ("t", "T", "mT") and value.rank in (1, 2):
        turned = code.method("transpose", value.code, -2, -1) if value.rank == 2 else value.code
        return batcher.result(node, turned, value)
    dims = shapes.constants(shapes.listed([batcher.fact(argument) for argument in given]))
    # The dims are passed on by position, which is safe for no other keywords.
    if dims is None or list(node.kwargs) not in ([], ["dim"], ["start_dim"]):
        raise NeedsFacts(f"the dims in {shown(node)} are not constants")
    if name == "permute" and value.rank == len(dims):
        shift = len(value.axes)
        order = [*range(shift), *(dim % len(dims) + shift for dim in dims)]
        return batcher.result(node, permuted(code, value.code, order), value)
    if name == "unsqueeze":
        shifted = [past_axes(dim, value.axes) for dim in dims]
    elif name in ("transpose", "movedim", "flatten") or (name == "squeeze" and dims):
        shifted = [item_dim(value, dim) for dim in dims or [0]]
    else:
        raise cannot_broadcast(node)
    layout = batcher.layout_of(node, value.axes)
    return batcher.result(node, code.method(name, value.code, *shifted), value, layout)


def _to_sizes(batcher: Batcher, node: fx.Node, value: Value, given: Sequence[Any]) -> Value:
    """`view` or `reshape`. A batch need not be contiguous where each trip's value was."""
    layout = batcher.layout_of(node, value.axes)
    sizes = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
    if REST in layout or not all(batcher.fact(size).within(shapes.WHOLE) for size in sizes):
        raise NeedsFacts(f"the shape in {shown(node)} is not known")
    batcher.site.needs_trips.update(value.axes)  # A size of -1 is ambiguous in an empty tensor.
    shape = [*(axis.size for axis in value.axes), *batcher.fixed(tuple(sizes))]
    return batcher.result(node, batcher.code.method("reshape", value.code, *shape), value, layout)


RULES: dict[str, BatchRule] = {
    **dict.fromkeys(families.REDUCTIONS, reduction),
    **dict.fromkeys(families.ALONG_DIM, along_dim),
    **dict.fromkeys((*families.RESHAPES, "T", "mT"), reshape),
    "getitem": part_of_pair,
}
