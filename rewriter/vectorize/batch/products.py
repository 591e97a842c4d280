"""Matrix products, joins and layers."""

from __future__ import annotations

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Layer
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.layout import ALL, ITEM, Value, aligned, expanded, leading, own_dims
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
    name, code = g.operation(node), batcher.code
    left, right = (batcher.value(g.operand(node, k)) for k in (0, 1))
    ranks = (left.rank, right.rank)
    axes = [axis for axis in batcher.order if axis in (*left.axes, *right.axes)]
    lead = left if left.axes else right
    if left.padded or right.padded or not (left.fact.is_tensor and right.fact.is_tensor):
        raise NeedsFacts(f"the ranks in {shown(node)} are not known")
    if name == "mv":
        raise Refusal(f"autocast would lower {shown(node)} once it is a matrix product")
    if name in ("matmul", "mm") and not right.axes and right.rank in (1, 2):
        left = leading(code, left)  # Its leading dims are a batch as it is.
        layout = (*left.axes, *own_dims(batcher.fact(node).shape))
        return batcher.result(node, code.operator("matmul", left.code, right.code), left, layout)
    if None in ranks or 0 in ranks or shrinks_growth(batcher.record, node):
        raise NeedsFacts(f"the ranks in {shown(node)} are not known")
    if name in ("outer", "ger", "dot"):
        # Autocast leaves these alone, but would lower the precision of a matmul.
        a, b = (aligned(code, value, (*axes, ITEM)).code for value in (left, right))
        if name == "dot":
            summed = code.method(
                "sum", code.operator("mul", a, b), -1, dtype=code.attribute(a, "dtype")
            )
            return batcher.result(node, summed, lead, axes)
        outer = code.operator(
            "mul", code.subscript(a, [..., None]), code.subscript(b, [..., None, ALL])
        )
        return batcher.result(node, outer, lead, (*axes, ITEM, ITEM))
    if left.axes != right.axes and right.axes and left.axes:
        raise NeedsFacts(f"{shown(node)} would repeat an operand for each trip")
    rank = max(left.rank or 0, right.rank or 0, 2)
    operands = []
    for value, new_dim in ((left, -2), (right, -1)):
        value = leading(code, value, axes)
        if value.rank == 1:
            value = value.with_code(
                code.method("unsqueeze", value.code, new_dim), (*value.axes, ITEM, ITEM)
            )
        operands.append(aligned(code, value, (*axes, *[ITEM] * rank)).code)
    result = code.operator("matmul", *operands)
    for own, dim in zip(ranks, (-2, -1), strict=True):
        result = code.method("squeeze", result, dim) if own == 1 else result
    return batcher.result(node, result, lead, (*axes, *[ITEM] * (rank - ranks.count(1))))


def join(batcher: Batcher, node: fx.Node) -> Value:
    """`torch.cat` or `torch.stack` of a few values that each trip has."""
    parts, *rest = [*node.args, *node.kwargs.values()]
    dim = batcher.fact(rest[0]).constant if rest else 0
    if not isinstance(parts, tuple | list) or type(dim) is not int or len(rest) > 1:
        raise NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
    values = [batcher.value(part) for part in g.nodes_in(parts)]
    if (
        any(value.padded or not value.fact.is_tensor for value in values)
        or len({v.rank for v in values}) > 1
    ):
        raise NeedsFacts(f"the ranks in {shown(node)} are not known")
    axes = [axis for axis in batcher.order if any(axis in value.axes for value in values)]
    tensors = [expanded(batcher.code, value, axes).code for value in values]
    joined = batcher.code.like(node, [tensors], {"dim": dim + len(axes) if dim >= 0 else dim})
    return batcher.result(node, joined, values[0], (*axes, *own_dims(batcher.fact(node).shape)))


def _as_more_samples(batcher: Batcher, node: fx.Node, value: Value, rank: int | None) -> Value:
    """Where each trip has a batch of samples, or one, all trips together are one larger batch."""
    code, position = batcher.code, int(g.operation(node) == g.LAYER)
    built = batcher.fact(node.args[0]).layer
    if (
        rank is None
        or value.rank != rank
        or value.padded
        or (built and not keeps_samples_apart(built))
    ):
        raise NeedsFacts(f"{shown(node)} reads meaning into the rank of its input")
    value = leading(code, value)
    batcher.site.needs_trips.update(value.axes)
    arguments = [
        code.method("flatten", value.code, 0, len(value.axes))
        if k == position
        else batcher.fixed(a)
        for k, a in enumerate(node.args)
    ]
    called = code.like(node, arguments, batcher.fixed(node.kwargs))
    split = code.method("unflatten", called, 0, (*(axis.size for axis in value.axes), -1))
    return batcher.result(node, split, value)


def convolution(batcher: Batcher, node: fx.Node) -> Value:
    return _as_more_samples(
        batcher, node, batcher.value(g.operand(node)), int(g.operation(node)[-2]) + 2
    )


def layer(batcher: Batcher, node: fx.Node) -> Value:
    built = batcher.fact(node.args[0]).layer
    value = batcher.value(g.operand(node, 1))
    if built is None or not takes_any_batch(built) or value.padded:
        return _as_more_samples(
            batcher, node, value, _BATCHED_RANKS.get(first_layer(built or Layer()).name)
        )
    if not (reads_last_dim_only(built) and value.layout[-1] is ITEM):
        value = leading(batcher.code, value)
    called = batcher.code.like(node, [batcher.fixed(node.args[0]), value.code], {})
    info(called).fact = batcher.fact(node)
    same_rank = batcher.fact(node).shape.rank == value.rank
    return batcher.result(
        node,
        called,
        value,
        None if same_rank else (*value.axes, *own_dims(batcher.fact(node).shape)),
    )


RULES: dict[str, BatchRule] = {
    **dict.fromkeys(families.PRODUCTS, product),
    **dict.fromkeys(families.JOINS, join),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), convolution),
    g.LAYER: layer,
}
