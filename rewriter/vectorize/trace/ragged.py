"""Reductions over a part of a dim that changes from trip to trip, as ones over the whole dim."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import info
from rewriter.vectorize.refusal import quote
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.reductions import Reduction
from rewriter.vectorize.trace.references import WHOLE_DIM, Reference

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator

_SUMS = ("mean", "sum")
# Each with a value that cannot win, to take the place of the elements that are left out.
_EXTREMES = {"max": "-inf", "amax": "-inf", "min": "inf", "amin": "inf"}


def reduced(tracer: Evaluator, reduction: Reduction) -> fx.Node | None:
    """`x[i, :n].sum(0)` or `x[mask].mean()`. None if the operand is not of that kind."""
    record, references = tracer.record, tracer.references
    name, part = reduction.name, reduction.operand
    if not isinstance(part, Reference) or name not in (*_SUMS, *_EXTREMES):
        return None
    *before, last = _without_trailing_slices(part.indices)
    if not _suits_a_mask(tracer, part.base, before, last):
        return None
    if not (reduction.whole or reduction.over_rows):
        raise record.refuse(f"the size of {quote(part.syntax)} changes from trip to trip")
    record.require_tensor(part.base)
    row = part.base
    if before:
        row = references.resolve(replace(part, indices=tuple(before), name=""))
    rank = record.fact(row).shape.rank
    if rank is None:
        raise record.refuse(f"the rank of {g.shown(part.base)} is not known")
    filler = _filler(record, reduction, row)
    if filler is None:
        return None
    mask = _mask(tracer, part.base, last, len(before))
    spread = mask if rank == 1 else references.load(mask, WHOLE_DIM, *[None] * (rank - 1))
    # Selecting first keeps NaN and inf in the rest of the dim out of the sum and its gradient.
    kept = record.method("masked_fill", row, record.operator("invert", spread), filler)
    dims = [record.literal(0)] if reduction.over_rows else []
    total = record.method(name, kept, *dims)
    if name != "mean":
        return total
    # Not a sum over a count, which would overflow in half precision where a mean does not.
    share = record.method("mean", record.method("to", mask, tracer.attribute(part.base, "dtype")))
    return record.operator("div", total, share)


def _suits_a_mask(tracer: Evaluator, base: fx.Node, before: list[Any], last: Any) -> bool:
    """Whether `base[*before, last]` is a part of one row, of a length that varies."""
    record, references = tracer.record, tracer.references
    if not references.is_ragged(last) or not all(map(references.is_scalar, before)):
        return False
    if not g.axes_of(base, before) and record.fact(base).shape.rank != len(before) + 1:
        return False  # Each trip would go over the whole tensor, where the loop read only a part.
    return not (isinstance(last, slice) and _is_window(record, last))


def _filler(record: Recorder, reduction: Reduction, row: fx.Node) -> fx.Node | None:
    """What takes the place of the elements that are left out. None if nothing can."""
    if reduction.name in _SUMS:
        return record.literal(0)
    gives_indices = reduction.over_rows and reduction.name in ("max", "min")
    if gives_indices or not record.fact(row).is_floating:
        return None
    text, function = _EXTREMES[reduction.name], record.site.spell("builtins.float")
    return record.literal(float(text), f'{function}("{text}")')


def _without_trailing_slices(indices: tuple[Any, ...]) -> tuple[Any, ...]:
    while len(indices) > 1 and indices[-1] in (WHOLE_DIM, ...):
        indices = indices[:-1]
    return indices


def _is_window(record: Recorder, index: slice) -> bool:
    start, stop = record.size(index.start), record.size(index.stop)
    return start is not None and stop is not None and not g.varies(stop - start)


def _mask(tracer: Evaluator, base: fx.Node, index: fx.Node | slice, dim: int) -> fx.Node:
    """Which places along a dim an index picks, on the device of the tensor."""
    record = tracer.record
    if not isinstance(index, slice):
        tracer.references.require_vector_mask(index)
        if record.fact(index).device == record.fact(base).device:
            return index
        return record.method("to", index, tracer.attribute(base, "device"))
    size = record.dim_size(base, dim)
    device = tracer.attribute(base, "device")
    places = record.function("arange", record.integer(size), device=device)
    info(places).name = record.site.new_name("positions")
    mask, *others = tracer.references.covers(index, places, size)
    for other in others:
        mask = record.operator("bitwise_and", mask, other)
    info(mask).name = record.site.new_name("inside")
    return mask
