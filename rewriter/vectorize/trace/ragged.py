"""Reductions over a part of a dim that changes from trip to trip, as ones over the whole dim."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import info
from rewriter.vectorize.refusal import quote
from rewriter.vectorize.trace.references import WHOLE_DIM, Reference

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator

# What takes the place of the elements that are left out, if not 0.
_FILLERS = {"sum": "", "mean": "", "max": "-inf", "amax": "-inf", "min": "inf", "amin": "inf"}


def reduced(
    tracer: Evaluator, name: str, values: list[Any], keywords: dict[str, Any]
) -> fx.Node | None:
    """`x[i, :n].sum(0)` or `x[mask].mean()`. None if the operand is not of that kind."""
    record, references = tracer.record, tracer.references
    part, *dims = [*values, *keywords.values()] or [None]
    if not isinstance(part, Reference) or name not in _FILLERS:
        return None
    *before, last = _without_trailing_slices(part.indices)
    if not references.is_ragged(last) or not all(map(references.is_scalar, before)):
        return None
    if not g.axes_of(part.base, before) and record.fact(part.base).shape.rank != len(before) + 1:
        return None  # Each trip would go over the whole tensor, where the loop read only a part.
    if isinstance(last, slice) and _is_window(tracer, last):
        return None
    if keywords.keys() - {"dim"} or [record.fact(dim).constant for dim in dims] not in ([], [0]):
        raise record.refuse(f"the size of {quote(part.syntax)} changes from trip to trip")
    record.require_tensor(part.base)
    whole = (
        references.resolve(replace(part, indices=tuple(before), name="")) if before else part.base
    )
    rank = record.fact(whole).shape.rank
    if rank is None:
        raise record.refuse(f"the rank of {quote(info(part.base).syntax)} is not known")
    filler = record.literal(0)
    if _FILLERS[name]:
        if not record.fact(whole).is_floating or (dims and not name.startswith("a")):
            return None
        filler = record.literal(
            float(_FILLERS[name]), f'{tracer.site.spell("builtins.float")}("{_FILLERS[name]}")'
        )
    mask = _mask(tracer, part, last, len(before))
    spread = (
        mask
        if rank == 1
        else references.resolve(references.subscript(mask, (WHOLE_DIM, *[None] * (rank - 1))))
    )
    # Selecting first keeps NaN and inf in the rest of the dim out of the sum and its gradient.
    kept = record.method("masked_fill", whole, record.operator("invert", spread), filler)
    total = record.method(name, kept, *([record.literal(0)] if dims else []))
    if name != "mean":
        return total
    # Not a sum over a count, which would overflow in half precision where a mean does not.
    share = record.method("mean", record.method("to", mask, tracer.attribute(part.base, "dtype")))
    return record.operator("div", total, share)


def _without_trailing_slices(indices: tuple[Any, ...]) -> tuple[Any, ...]:
    while len(indices) > 1 and indices[-1] in (WHOLE_DIM, ...):
        indices = indices[:-1]
    return indices


def _is_window(tracer: Evaluator, index: slice) -> bool:
    start, stop = tracer.record.size(index.start), tracer.record.size(index.stop)
    return bool(start and stop and not any(str(a).startswith("#") for a in (stop - start).atoms()))


def _mask(tracer: Evaluator, part: Reference, index: Any, dim: int) -> fx.Node:
    record = tracer.record
    if not isinstance(index, slice):
        if record.fact(index).shape.rank != 1:
            raise record.refuse(f"the rank of the mask {quote(info(index).syntax)} is not known")
        elsewhere = record.fact(index).device != record.fact(part.base).device
        return (
            record.method("to", index, tracer.attribute(part.base, "device"))
            if elsewhere
            else g.nodes_in(index)[0]
        )
    size = record.dim_size(part.base, dim)
    device = tracer.attribute(part.base, "device")
    places = record.function("arange", record.integer(size), device=device)
    info(places).name = record.site.new_name("positions")
    mask, *others = tracer.references.covers(index, places, size)
    mask = record.operator("bitwise_and", mask, others[0]) if others else mask
    info(mask).name = record.site.new_name("inside")
    return mask
