"""Matrix products, joins and layers."""

from __future__ import annotations

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Layer
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.layout import (
    ALL,
    ITEM,
    Layout,
    Value,
    aligned,
    expanded,
    leading,
    past_axes,
)
from rewriter.vectorize.batch.reasons import cannot_broadcast, unknown_ranks
from rewriter.vectorize.graph import info, shown
from rewriter.vectorize.layers import (
    first_layer,
    keeps_samples_apart,
    reads_last_dim_only,
    takes_any_batch,
)
from rewriter.vectorize.memory import shrinks_growth
from rewriter.vectorize.refusal import NeedsFacts, Refusal

_BATCHED_RANKS = {"Conv1d": 3, "Conv2d": 4, "Conv3d": 5}


def product(batcher: Batcher, node: fx.Node) -> Value:
    name = g.operation(node)
    left, right = (batcher.value(g.operand(node, position)) for position in (0, 1))
    _require_tensors(node, [left, right])
    if name == "mv":
        raise Refusal(f"autocast would lower {shown(node)} once it is a matrix product")
    if name in ("matmul", "mm") and not right.axes and right.rank in (1, 2):
        left = leading(batcher.code, left)  # Its leading dims are a batch as it is.
        result = batcher.code.operator("matmul", left.code, right.code)
        return batcher.result(node, result, left, batcher.layout_of(node, left.axes))
    if not (left.rank and right.rank) or shrinks_growth(batcher.record, node):
        raise unknown_ranks(node)
    rule = _of_vectors if name in ("outer", "ger", "dot") else _of_matrices
    result, layout = rule(batcher, node, left, right)
    return batcher.result(node, result, left if left.axes else right, layout)


def _require_tensors(node: fx.Node, values: list[Value]) -> None:
    if any(value.padded or not value.fact.is_tensor for value in values):
        raise unknown_ranks(node)


def _of_vectors(
    batcher: Batcher, node: fx.Node, left: Value, right: Value
) -> tuple[fx.Node, Layout]:
    """By `*`: autocast leaves `dot` and `outer` alone, but would lower a matmul."""
    code, axes = batcher.code, tuple(batcher.axes_of([left, right]))
    a, b = (aligned(code, value, (*axes, ITEM)).code for value in (left, right))
    if g.operation(node) == "dot":
        return code.method("sum", code.operator("mul", a, b), -1, dtype=code.dtype(a)), axes
    column, row = code.subscript(a, [..., None]), code.subscript(b, [..., None, ALL])
    return code.operator("mul", column, row), (*axes, ITEM, ITEM)


def _of_matrices(
    batcher: Batcher, node: fx.Node, left: Value, right: Value
) -> tuple[fx.Node, Layout]:
    """A vector goes in as a row or a column, since `matmul` would take a batch for a matrix."""
    if left.axes and right.axes and left.axes != right.axes:
        raise NeedsFacts(f"{shown(node)} would repeat an operand for each trip")
    code, axes = batcher.code, batcher.axes_of([left, right])
    rank = max(left.rank or 0, right.rank or 0, 2)
    operands, added = [], []
    for value, new_dim in ((left, -2), (right, -1)):
        value = leading(code, value, axes)
        if value.rank == 1:
            matrix = code.method("unsqueeze", value.code, new_dim)
            value = value.with_code(matrix, (*value.axes, ITEM, ITEM))
            added.append(new_dim)
        operands.append(aligned(code, value, (*axes, *[ITEM] * rank)).code)
    result = code.operator("matmul", *operands)
    for dim in added:
        result = code.method("squeeze", result, dim)
    return result, (*axes, *[ITEM] * (rank - len(added)))


def join(batcher: Batcher, node: fx.Node) -> Value:
    """`torch.cat` or `torch.stack` of a few values that each trip has."""
    parts, *rest = [*node.args, *node.kwargs.values()]
    dim = batcher.fact(rest[0]).constant if rest else 0
    if not isinstance(parts, tuple | list) or type(dim) is not int or len(rest) > 1:
        raise cannot_broadcast(node)
    values = [batcher.value(part) for part in g.nodes_in(parts)]
    _require_tensors(node, values)
    if len({value.rank for value in values}) > 1:
        raise unknown_ranks(node)
    axes = batcher.axes_of(values)
    tensors = [expanded(batcher.code, value, axes).code for value in values]
    joined = batcher.code.like(node, [tensors], {"dim": past_axes(dim, axes)})
    return batcher.result(node, joined, values[0], batcher.layout_of(node, axes))


def _as_more_samples(batcher: Batcher, node: fx.Node, position: int, rank: int | None) -> Value:
    """Where each trip's input is a batch of samples, all trips together are one larger batch."""
    code, value = batcher.code, batcher.value(g.operand(node, position))
    built = batcher.fact(node.args[0]).layer
    is_batch = rank is not None and value.rank == rank and not value.padded
    if not is_batch or (built and not keeps_samples_apart(built)):
        raise NeedsFacts(f"{shown(node)} reads meaning into the rank of its input")
    value = leading(code, value)
    batcher.site.needs_trips.update(value.axes)
    before = batcher.fixed(node.args[:position])
    samples = code.method("flatten", value.code, 0, len(value.axes))
    after = batcher.fixed(node.args[position + 1 :])
    called = code.like(node, [*before, samples, *after], batcher.fixed(node.kwargs))
    split = code.method("unflatten", called, 0, (*(axis.size for axis in value.axes), -1))
    return batcher.result(node, split, value)


def convolution(batcher: Batcher, node: fx.Node) -> Value:
    return _as_more_samples(batcher, node, 0, _BATCHED_RANKS[g.operation(node).capitalize()])


def layer(batcher: Batcher, node: fx.Node) -> Value:
    built, fact = batcher.fact(node.args[0]).layer, batcher.fact(node)
    value = batcher.value(g.operand(node, 1))
    if built is None or not takes_any_batch(built) or value.padded:
        rank = _BATCHED_RANKS.get(first_layer(built or Layer()).name)
        return _as_more_samples(batcher, node, 1, rank)
    if not (reads_last_dim_only(built) and value.layout[-1] is ITEM):
        value = leading(batcher.code, value)
    called = batcher.code.like(node, [batcher.fixed(node.args[0]), value.code], {})
    info(called).fact = fact
    if fact.shape.rank == value.rank:
        return batcher.result(node, called, value)
    return batcher.result(node, called, value, batcher.layout_of(node, value.axes))


RULES: dict[str, BatchRule] = {
    **dict.fromkeys(families.PRODUCTS, product),
    **dict.fromkeys(families.JOINS, join),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), convolution),
    g.LAYER: layer,
}
