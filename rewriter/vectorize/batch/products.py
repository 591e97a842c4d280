"""Matrix products, joins and layers."""

from __future__ import annotations

from torch import fx

from rewriter.analysis.facts import families
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.layout import ALL, ITEM, Value, aligned, expanded, leading, own_dims
from rewriter.vectorize.graph import info
from rewriter.vectorize.layers import reads_last_dim_only, takes_any_batch
from rewriter.vectorize.memory import shrinks_growth
from rewriter.vectorize.refusal import NeedsFacts, quote


def product(batcher: Batcher, node: fx.Node) -> Value:
    name, code = g.operation(node), batcher.code
    left, right = (batcher.value(g.operand(node, k)) for k in (0, 1))
    ranks = (left.rank, right.rank)
    axes = [axis for axis in batcher.order if axis in (*left.axes, *right.axes)]
    lead = left if left.axes else right
    if left.padded or right.padded or not (left.fact.is_tensor and right.fact.is_tensor):
        raise NeedsFacts(f"the ranks in {quote(info(node).syntax)} are not known")
    if name in ("matmul", "mm", "mv") and not right.axes and right.rank in (1, 2):
        left = leading(code, left)  # Its leading dims are a batch as it is.
        layout = (*left.axes, *own_dims(batcher.fact(node).shape))
        return batcher.result(node, code.operator("matmul", left.code, right.code), left, layout)
    if None in ranks or 0 in ranks or shrinks_growth(batcher.record, node):
        raise NeedsFacts(f"the ranks in {quote(info(node).syntax)} are not known")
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
        raise NeedsFacts(f"{quote(info(node).syntax)} would repeat an operand for each trip")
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
        raise NeedsFacts(f"{quote(info(node).syntax)} cannot be broadcast as it stands")
    values = [batcher.value(part) for part in g.nodes_in(parts)]
    if (
        any(value.padded or not value.fact.is_tensor for value in values)
        or len({v.rank for v in values}) > 1
    ):
        raise NeedsFacts(f"the ranks in {quote(info(node).syntax)} are not known")
    axes = [axis for axis in batcher.order if any(axis in value.axes for value in values)]
    tensors = [expanded(batcher.code, value, axes).code for value in values]
    joined = batcher.code.like(node, [tensors], {"dim": dim + len(axes) if dim >= 0 else dim})
    return batcher.result(node, joined, values[0], (*axes, *own_dims(batcher.fact(node).shape)))


def layer(batcher: Batcher, node: fx.Node) -> Value:
    built = batcher.fact(node.args[0]).layer
    value = batcher.value(g.operand(node, 1))
    if built is None or not takes_any_batch(built) or value.padded:
        raise NeedsFacts(f"{quote(info(node).syntax)} reads meaning into the rank of its input")
    if not (reads_last_dim_only(built) and value.layout[-1] is ITEM):
        value = leading(batcher.code, value)
    called = batcher.code.like(node, [batcher.fixed(node.args[0]), value.code], {})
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
    g.LAYER: layer,
}
