"""Gives a stored value the dtype and shape that its target needs."""

from __future__ import annotations

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import numbers
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.broadcast import rest_of
from rewriter.vectorize.batch.layout import (
    Value,
    aligned,
    leading,
    require_unpadded,
)
from rewriter.vectorize.batch.promotion import may_widen
from rewriter.vectorize.demands import ELEMENTWISE, KEEP_SHAPE


def in_dtype(batcher: Batcher, source: fx.Node, value: Value, base: Value) -> Value:
    """The value in the dtype of the tensor that it goes into."""
    held = value.fact.dtype if value.fact.is_tensor else numbers.held_dtype(value.fact.kind)
    if held == base.fact.dtype and not may_widen(batcher.record, source):
        return value
    return value.with_code(batcher.code.method("to", value.code, batcher.code.dtype(base.code)))


def fitted(
    batcher: Batcher, source: fx.Node, value: Value, target: Value, assigns: bool
) -> fx.Node | None:
    """The value in a shape that broadcasts to the target as each trip's did. None if unknown."""
    code, axes = batcher.code, target.axes
    axes_lead = target.layout[: len(axes)] == axes
    if not (assigns and axes_lead):  # Only `=` ignores leading sizes of 1.
        require_unpadded(value)
    if not value.axes and (axes_lead or value.rank == 0):
        return value.code
    same = value.rank is None and value.fact.shape == target.fact.shape
    fits = value.rank is not None and target.rank is not None and value.rank <= target.rank
    if same or fits or value.rank == 0 or value.padded:
        return aligned(code, value, target.layout, rest_of(batcher, target)).code
    if not value.axes or not axes_lead:
        return None
    if target.rank in (0, 1):
        return aligned(code, batcher.flattened(value, target.rank), target.layout).code
    if set(value.axes) == set(axes) and _covers(batcher, source, target):
        return code.method("reshape_as", leading(code, value, axes).code, target.code)
    return None


def _covers(batcher: Batcher, node: fx.Node, target: Value) -> bool:
    """Whether a value has all the target's dims, since one of its elementwise operands does."""
    if batcher.fact(node).is_tensor and batcher.fact(node).shape == target.fact.shape:
        return True
    name, sources = g.operation(node), node.all_input_nodes
    if name in KEEP_SHAPE:
        return _covers(batcher, sources[0], target)
    broadcasts = name in ELEMENTWISE and name != g.SELECT
    return broadcasts and any(_covers(batcher, source, target) for source in sources)
