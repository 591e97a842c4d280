"""Stores in which several trips may write the same element."""

from __future__ import annotations

from torch import fx

from rewriter.analysis.facts.shapes import WHOLE
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions
from rewriter.vectorize.batch.access import Access, plan, subscripted
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.code import trimmed
from rewriter.vectorize.batch.fitting import fitted, in_dtype
from rewriter.vectorize.batch.layout import Value
from rewriter.vectorize.batch.reasons import unknown_index_rank
from rewriter.vectorize.graph import info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal


def accumulate(batcher: Batcher, node: fx.Node, value: Value) -> None:
    """`x[index] += value`, where an index may come up more than once."""
    code, access, source = batcher.code, plan(batcher, node, slices=False), g.operand(node, 2)
    base, indices = access.base, trimmed(access.indices)
    _require_single_indices(batcher, node, base)
    if len(access.gathered) != len(indices):
        raise Refusal(f"{shown(node)} adds at repeated indices, after a slice")
    if value.axes or value.fact.is_tensor:
        value = in_dtype(batcher, source, batcher.places.moved(value, base.device), base)
    else:
        batcher.check_type(source, WHOLE)
        value = value.with_code(_as_tensor(batcher, source, base))
    target = subscripted(batcher, node, access)
    needs_rank = value.axes and value.rank == 0 and target.rank is None
    terms = None if needs_rank else fitted(batcher, source, value, target, assigns=False)
    # Gathering the target only to read its shape would cost as much as the sum itself.
    if terms is None or (target.code.args and target.code in g.upstream(terms)):
        raise NeedsFacts(f"the rank of what {shown(node)} adds is not known")
    if info(node).spelling == "-=":
        terms = code.operator("neg", terms)
    code.command("index_put_", base.code, indices, terms, accumulate=True)


def _as_tensor(batcher: Batcher, number: fx.Node, like: Value) -> fx.Node:
    code, value = batcher.code, batcher.value(number).code
    if isinstance(batcher.fact(number).constant, int | float):
        return code.method("new_full", like.code, (), value)
    # What acts as a number may be a tensor with a gradient, which `new_full` refuses.
    dtype, place = code.attribute(like.code, "dtype"), code.attribute(like.code, "device")
    return code.function("torch.as_tensor", value, dtype=dtype, device=place)


def _require_single_indices(batcher: Batcher, node: fx.Node, base: Value) -> None:
    """Within one trip, an index that comes up twice counts once."""
    picks = [index for index in g.indices(node) if isinstance(index, fx.Node)]
    if any(batcher.operand(index, base.device).rank != 0 for index in picks):
        raise unknown_index_rank(node)


def last_writers(batcher: Batcher, node: fx.Node) -> Batcher:
    """A batcher for the trips whose store no later trip overwrites."""
    code, access = batcher.code, plan(batcher, node, slices=False)
    axes, base = batcher.live_axes(info(node).loops), access.base
    one_plain_level = len(axes) == 1 and not axes[0].backwards and not batcher.parent
    index_for_each_dim = all(index is not None and index is not ... for index in access.indices)
    if not (one_plain_level and index_for_each_dim and access.gathered):
        reason = f"several trips may write one element of `{info(base.code).spelling}`"
        raise Refusal(reason, info(node).syntax)
    _require_single_indices(batcher, node, base)
    cell, cells = _flat_index(batcher, node, access)
    order = code.function("torch.arange", axes[0].count, **batcher.places.keyword(base.device))
    blank = code.method("new_zeros", order, cells)
    last = code.method("scatter_reduce", blank, 0, cell, order, "amax")
    info(cell).hint, info(order).hint, info(last).hint = "cell", "order", "last_writer"
    info(last).name = info(last).name or batcher.site.new_name("last_writer")
    wins = code.operator("eq", code.subscript(last, [cell]), order)
    return conditions.picking(batcher, Value(wins, (axes[0],), batcher.fact(node), base.device))


def _flat_index(batcher: Batcher, node: fx.Node, access: Access) -> tuple[fx.Node, Size]:
    """One number for the place that each trip writes, and how many such places there are."""
    code = batcher.code

    def along(dim: int) -> tuple[fx.Node, Size]:
        size = batcher.record.dim_size(g.operand(node), dim)
        index = code.method("long", access.indices[dim])
        return code.operator("remainder", index, size), size  # A negative index wraps around.

    cell, cells = along(access.gathered[0])
    for index, size in map(along, access.gathered[1:]):
        cell = code.operator("add", code.operator("mul", cell, size), index)
        cells *= size
    return cell, cells
