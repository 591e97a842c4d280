"""Stores: slice assignments, masked fills and scatters."""

from __future__ import annotations

import math

from torch import fx

from rewriter.analysis.facts.fact import Fact
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions, numbers
from rewriter.vectorize.batch.access import Access, flipped, plan, subscripted
from rewriter.vectorize.batch.across import summed
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.broadcast import rest_of
from rewriter.vectorize.batch.collisions import accumulate, last_writers
from rewriter.vectorize.batch.contraction import contracted
from rewriter.vectorize.batch.fitting import fitted, in_dtype
from rewriter.vectorize.batch.layout import (
    ITEM,
    Layout,
    Value,
    aligned,
    arranged,
    axes_in,
    own_in,
    tidy,
)
from rewriter.vectorize.batch.promotion import WIDE_DTYPES
from rewriter.vectorize.batch.reasons import unknown_index_rank
from rewriter.vectorize.dependences import is_injective
from rewriter.vectorize.graph import Axis, Path, info, shown
from rewriter.vectorize.refusal import NeedsFacts
from rewriter.vectorize.trace.recorder import VIEWS

_LARGEST_HALF = 65504


def store(batcher: Batcher, node: fx.Node) -> None:
    _store(batcher, node, g.operand(node, 2), info(node).path)


def _store(batcher: Batcher, node: fx.Node, source: fx.Node, path: Path) -> None:
    if _needs_two_stores(batcher, source):
        for side, test in conditions.branches(source):
            _store(batcher, node, side, (*path, test))
    elif not _masked_fill(batcher, node, source, g.varying(path)):
        _scatter(conditions.under(batcher, path), node, source)


def _needs_two_stores(batcher: Batcher, source: fx.Node) -> bool:
    """Whether a value is `a if test else b`, with a side that must not run on all trips."""
    if g.operation(source) != g.SELECT or not info(g.operand(source)).axes:
        return False
    sides = conditions.branches(source)
    return not all(conditions.is_harmless(batcher, side, test) for side, test in sides)


def _is_one_number(batcher: Batcher, source: fx.Node) -> bool:
    return batcher.fact(source).is_number and not info(source).axes


def _masked_fill(batcher: Batcher, node: fx.Node, source: fx.Node, tests: Path) -> bool:
    """Store one number where the tests hold, if that can be done through a view."""
    fills = info(node).spelling == "=" and _is_one_number(batcher, source)
    if not tests or not fills or not conditions.is_in_bounds(batcher, node):
        return False
    code, access = batcher.code, plan(batcher, node)
    if not _is_view_of_all_trips(batcher, node, access):
        return False
    try:
        mask = conditions.mask_for(batcher, tests, access.base.device)
    except conditions.Harmful:
        return False
    target = subscripted(batcher, node, access)
    rest = rest_of(batcher, target)
    mask = aligned(code, flipped(batcher, mask, access), access.layout, rest)
    filler = batcher.value(source).code
    if not _fits_half(batcher.fact(source)) and access.base.fact.dtype not in WIDE_DTYPES:
        # A store turns a number that is too large into inf, where `masked_fill_` raises.
        filler = code.method("new_tensor", access.base.code, filler)
    code.command("masked_fill_", target.code, mask.code, filler)
    return True


def _is_view_of_all_trips(batcher: Batcher, node: fx.Node, access: Access) -> bool:
    basic = all(
        index is ... or isinstance(index, slice | None) or batcher.fact(index).is_number
        for index in g.indices(node)
    )
    return basic and not access.gathered and set(info(node).loops) <= set(axes_in(access.layout))


def _fits_half(fact: Fact) -> bool:
    number = fact.constant
    return isinstance(number, int | float) and not _LARGEST_HALF < abs(number) < math.inf


def _scatter(batcher: Batcher, node: fx.Node, source: fx.Node) -> None:
    assigns, unique = info(node).spelling == "=", is_injective(batcher.record, node)
    if assigns and not unique and not _is_one_number(batcher, source):
        batcher = last_writers(batcher, node)
    access = plan(batcher, node)
    device, indexed = access.base.device, axes_in(access.layout)
    unindexed = [axis for axis in batcher.live_axes(info(node).loops) if axis not in indexed]
    if unindexed and not assigns:
        value = _total(batcher, source, unindexed, access.base)
    else:
        as_it_is = assigns and g.operation(source) == g.LOAD and _takes_any_rank(access)
        value = batcher.value(source, device) if as_it_is else batcher.operand(source, device)
        # The same number, again and again: only whether it happens at all matters.
        batcher.site.needs_trips.update(unindexed)
    if access.gathered and not assigns and not unique:
        accumulate(batcher, node, value)
    else:
        _write(batcher, node, source, access, value)


def _takes_any_rank(access: Access) -> bool:
    """A view with its axes last takes a value of any rank, if that has its axes last too."""
    layout = access.layout
    return access.is_view and ITEM in layout and layout == (*own_in(layout), *axes_in(layout))


def _total(batcher: Batcher, source: fx.Node, axes: list[Axis], base: Value) -> Value:
    """What the trips of axes that the target lacks add to it."""
    if product := contracted(batcher, source, axes, base):
        return product
    value = batcher.operand(source, base.device)
    if value.fact.is_tensor:
        fits = value.fact.is_floating and value.fact.dtype == base.fact.dtype
    else:
        fits = base.fact.is_floating or not numbers.may_be_int_or_float(value)
    if fits:
        return summed(batcher, source, value, axes)
    # In the buffer's dtype, since `+=` on bools is `or`, and a sum of halves overflows.
    return summed(batcher, source, value, axes, dtype=batcher.code.dtype(base.code))


def _write(batcher: Batcher, node: fx.Node, source: fx.Node, access: Access, value: Value) -> None:
    code, symbol, base = batcher.code, info(node).spelling, access.base
    value = flipped(batcher, _converted(batcher, node, source, access, value), access)
    if value.axes and _is_view_of(value.code, base.code) and g.operation(source) != g.LOAD:
        value = value.with_code(code.method("clone", value.code))  # torch refuses an overlap.
    target = subscripted(batcher, node, access)
    if shaped := fitted(batcher, source, value, target, assigns=symbol == "="):
        if access.fixed_picks and target.code in g.upstream(shaped):
            # Reading the target for its rank is a gather, and takes no index from another device.
            raise unknown_index_rank(node)
        effect = code.store(base.code, access.indices, symbol, shaped)
        if access.is_view and _is_exact(batcher, value, target):
            code.exact_stores[effect] = node
    elif not access.is_view or symbol != "=" or value.padded:
        raise NeedsFacts(f"the rank of what {shown(node)} stores is not known")
    else:
        for text in batcher.record.unknown_operands(source):  # A number cannot be given dims.
            batcher.check_likely_type(text)
        _write_with_axes_last(batcher, access, value, target)


def _write_with_axes_last(batcher: Batcher, access: Access, value: Value, target: Value) -> None:
    """Then torch's own broadcasting lines up the other dims as it did for each trip."""
    code, axes = batcher.code, target.axes
    tensor, indices = access.base.code, access.indices
    if target.layout != _axes_last(target, axes):
        tensor, indices = arranged(code, target, _axes_last(target, axes)).code, []
        batcher.site.needs_trips.update(axes)
    code.store(tensor, indices, "=", aligned(code, value, _axes_last(value, axes)).code)


def _axes_last(value: Value, axes: tuple[Axis, ...]) -> Layout:
    return tidy([*own_in(value.layout), *axes])


def _converted(
    batcher: Batcher, node: fx.Node, source: fx.Node, access: Access, value: Value
) -> Value:
    """Only a plain assignment to a slice casts, and copies between devices, by itself."""
    code, base, assigns = batcher.code, access.base, info(node).spelling == "="
    is_one_tensor = not value.axes and value.fact.is_tensor and value.rank == 0
    if assigns and is_one_tensor and not base.fact.is_floating:
        # torch fills a slice with it, and would then try to give a tensor of ints a gradient.
        value = in_dtype(batcher, source, value, base)
    if (assigns and access.is_view) or value.is_fixed_number:
        return value
    if value.is_unknown and not access.is_view:
        batcher.check_type(source, WHOLE)
    if value.axes or not access.is_view:
        value = batcher.places.moved(value, base.device)
    if assigns:
        return in_dtype(batcher, source, value, base)
    if numbers.may_be_int_or_float(value) and not base.fact.is_floating:
        # The loop could update a tensor of ints only with ints.
        return value.with_code(code.method("to", value.code, code.dtype(base.code)))
    return value


def _is_view_of(tensor: fx.Node, base: fx.Node) -> bool:
    while g.operation(tensor) in VIEWS - {g.SELECT} and not info(tensor).gathers:
        tensor = g.operand(tensor)
    return tensor is base


def _is_exact(batcher: Batcher, value: Value, target: Value) -> bool:
    """Whether a value has just the shape and device of what it fills."""
    same_shape = value.fact.shape == target.fact.shape or value.rank == target.rank == 0
    same_place = batcher.places.same(value.device, target.device)
    whole = set(value.axes) == set(target.axes) and not value.padded
    return value.fact.is_tensor and whole and same_shape and same_place
