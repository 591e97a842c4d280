"""Stores: slice assignments, masked fills and scatters."""

from __future__ import annotations

import math

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions, numbers
from rewriter.vectorize.batch.access import Access, flipped, plan
from rewriter.vectorize.batch.across import summed
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.broadcast import is_unknown, rest_of
from rewriter.vectorize.batch.contraction import contracted
from rewriter.vectorize.batch.layout import (
    ALL,
    ITEM,
    REST,
    Layout,
    Value,
    aligned,
    arranged,
    axes_in,
    leading,
    tidy,
)
from rewriter.vectorize.batch.promotion import may_widen
from rewriter.vectorize.demands import ELEMENTWISE, KEEP_SHAPE
from rewriter.vectorize.dependences import is_injective
from rewriter.vectorize.graph import Axis, Path, Test, info, shown
from rewriter.vectorize.memory import is_too_large_to_sum
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.trace.recorder import VIEWS

_LARGEST_HALF = 65504


def store(batcher: Batcher, node: fx.Node, source: fx.Node | None = None, path: Path = ()) -> None:
    source, path = source or g.operand(node, 2), path or info(node).path
    if (
        g.operation(source) == g.SELECT
        and info(g.operand(source)).axes
        and not _is_harmless(batcher, source)
    ):
        test, *sides = g.nodes_in(source.args)
        for holds, side in zip((True, False), sides, strict=True):
            store(batcher, node, side, (*path, Test(test, holds)))
        return
    if not _masked_fill(batcher, node, source, conditions.varying(path)):
        _scatter(conditions.under(batcher, path), node, source)


def _is_harmless(batcher: Batcher, select: fx.Node) -> bool:
    try:
        for holds, side in zip((True, False), select.args[1:], strict=True):
            conditions.require_harmless(
                batcher, g.nodes_in(side)[0], Test(g.operand(select), holds)
            )
    except conditions.Harmful:
        return False
    return True


def _masked_fill(batcher: Batcher, node: fx.Node, source: fx.Node, tests: Path) -> bool:
    """Store one number where the tests hold, if that can be done through a view."""
    constant = batcher.fact(source).is_number and not info(source).axes
    if (
        not tests
        or not constant
        or info(node).spelling != "="
        or not conditions.is_in_bounds(batcher, node)
    ):
        return False
    access = plan(batcher, node)
    if access.gathered or not set(info(node).loops) <= set(axes_in(access.layout)):
        return False
    if any(
        not isinstance(i, slice | None) and i is not ... and not batcher.fact(i).is_number
        for i in g.indices(node)
    ):
        return False
    try:
        mask = conditions.mask_for(batcher, tests, access.base.device)
    except conditions.Harmful:
        return False
    target = batcher.code.subscript(access.base.code, access.indices)
    rest = rest_of(batcher, Value(target, access.layout, batcher.fact(node)))
    mask = aligned(batcher.code, flipped(batcher, mask, access), access.layout, rest)
    number, filler = batcher.fact(source).constant, batcher.value(source).code
    fits = isinstance(number, int | float) and not _LARGEST_HALF < abs(number) < math.inf
    if not fits and access.base.fact.dtype not in ("default", "float32", "float64", "int64"):
        # A store turns a number that is too large into inf, where `masked_fill_` raises.
        filler = batcher.code.method("new_tensor", access.base.code, filler)
    batcher.code.command("masked_fill_", target, mask.code, filler)
    return True


def _scatter(batcher: Batcher, node: fx.Node, source: fx.Node) -> None:
    symbol = info(node).spelling
    unique = is_injective(batcher.record, node)
    constant = batcher.fact(source).is_number and not info(source).axes
    if not unique and symbol == "=" and not constant:
        batcher, unique = _last_writers(batcher, node), True
    access = plan(batcher, node)
    indexed = axes_in(access.layout)
    # A target with its axes last takes a value of any rank, if that has its axes last too.
    trailing = (
        ITEM in access.layout and access.layout[len(access.layout) - len(indexed) :] == indexed
    )
    as_it_is = trailing and symbol == "=" and not access.gathered and g.operation(source) == g.LOAD
    unindexed = [axis for axis in _live_axes(batcher, node) if axis not in indexed]
    if symbol != "=" and unindexed:
        value = _total(batcher, source, unindexed, access.base)
    else:
        value = (batcher.value if as_it_is else batcher.operand)(source, access.base.device)
        # The same number, again and again: only whether it happens at all matters.
        batcher.site.needs_trips.update(unindexed)
    if not unique and symbol != "=" and access.gathered:
        _accumulate(batcher, node, value)
    else:
        _write(batcher, node, source, access, value)


def _total(batcher: Batcher, source: fx.Node, axes: list[Axis], base: Value) -> Value:
    if is_too_large_to_sum(batcher.record, source) and (
        found := contracted(batcher, source, axes, base)
    ):
        return found
    value = batcher.operand(source, base.device)
    # In the buffer's dtype, since `+=` on bools is `or`, and a sum of halves overflows.
    same = value.fact.is_floating and value.fact.dtype == base.fact.dtype
    keywords = (
        {}
        if same or not value.fact.is_tensor
        else {"dtype": batcher.code.attribute(base.code, "dtype")}
    )
    return summed(batcher, source, value, axes, **keywords)


def _live_axes(batcher: Batcher, node: fx.Node) -> list[Axis]:
    axes = [axis for axis in info(node).loops if not batcher.is_selected(axis)]
    level: Batcher | None = batcher
    replaced: set[Axis] = set()
    while level and level.picked:
        axes += [level.picked] * (level.picked not in replaced)
        replaced |= level.picks.keys()
        level = level.parent
    return axes


def _write(batcher: Batcher, node: fx.Node, source: fx.Node, access: Access, value: Value) -> None:
    code, symbol, base = batcher.code, info(node).spelling, access.base
    value = flipped(batcher, _converted(batcher, node, source, access, value), access)
    if value.axes and _is_view_of(value.code, base.code) and g.operation(source) != g.LOAD:
        value = value.with_code(code.method("clone", value.code))
    target = _target(batcher, node, access)
    if (fitted := _fitted(batcher, source, value, target, symbol == "=")) is not None:
        effect = code.store(base.code, access.indices, symbol, fitted)
        if not access.gathered and _is_exact(batcher, value, target):
            code.exact_stores[effect] = node
        return
    if access.gathered or symbol != "=" or value.padded:
        raise NeedsFacts(f"the rank of what {shown(node)} stores is not known")
    # With the axes last, torch's own broadcasting lines up the rest as it did for each trip.
    place = base.code, access.indices
    if target.layout != _axes_last(target, target.axes):
        place = arranged(code, target, _axes_last(target, target.axes)).code, []
        batcher.site.needs_trips.update(target.axes)
    code.store(*place, symbol, aligned(code, value, _axes_last(value, target.axes)).code)


def _target(batcher: Batcher, node: fx.Node, access: Access) -> Value:
    place = batcher.code.subscript(access.base.code, access.indices)
    return Value(place, access.layout, batcher.fact(node), access.base.device)


def _axes_last(value: Value, axes: tuple[Axis, ...]) -> Layout:
    return tidy([*(label for label in value.layout if not isinstance(label, Axis)), *axes])


def _converted(
    batcher: Batcher, node: fx.Node, source: fx.Node, access: Access, value: Value
) -> Value:
    """Only a plain assignment to a slice casts, and copies between devices, by itself."""
    code, base, assigns = batcher.code, access.base, info(node).spelling == "="
    if (assigns and not access.gathered) or (value.fact.is_number and not value.axes):
        return value
    if is_unknown(value) and access.gathered:
        _check_for_number(batcher, source)
    if value.axes or access.gathered:
        value = batcher.places.moved(value, base.device)
    if assigns:
        return _in_dtype(batcher, source, value, base)
    if value.fact.kind == WHOLE and not base.fact.is_floating:
        dtype = code.function("torch.result_type", base.code, numbers.sample(batcher, source))
        return value.with_code(code.method("to", value.code, dtype))
    return value


def _check_for_number(batcher: Batcher, source: fx.Node) -> None:
    for text in batcher.record.unknown_operands(source):
        batcher.site.narrow(text, WHOLE, checked=True)


def _is_view_of(tensor: fx.Node, base: fx.Node) -> bool:
    while g.operation(tensor) in VIEWS - {g.SELECT} and not info(tensor).gathers:
        tensor = g.operand(tensor)
    return tensor is base


def _is_exact(batcher: Batcher, value: Value, target: Value) -> bool:
    """Whether a value has just the shape and device of what it fills."""
    same_shape = value.fact.shape == target.fact.shape or value.rank == target.rank == 0
    same_place = batcher.places.name(value.device) == batcher.places.name(target.device)
    whole = set(value.axes) == set(target.axes) and not value.padded
    return value.fact.is_tensor and whole and same_shape and same_place


def _in_dtype(batcher: Batcher, source: fx.Node, value: Value, base: Value) -> Value:
    held = (
        value.fact.dtype
        if value.fact.is_tensor
        else {Kind.INT: "int64", Kind.BOOL: "bool"}.get(value.fact.kind, "float64")
    )
    if held == base.fact.dtype and not may_widen(batcher.record, source):
        return value
    return value.with_code(
        batcher.code.method("to", value.code, batcher.code.attribute(base.code, "dtype"))
    )


def _fitted(
    batcher: Batcher, source: fx.Node, value: Value, target: Value, assigns: bool
) -> fx.Node | None:
    """The value in a shape that broadcasts to the target as each trip's did. None if unknown."""
    code, axes = batcher.code, target.axes
    axes_lead = target.layout[: len(axes)] == axes
    if value.padded and not (assigns and axes_lead):
        raise NeedsFacts("the rank of an operand is not known")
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
    passes_on = g.operation(node) in ELEMENTWISE - {g.SELECT} | KEEP_SHAPE
    sources = node.all_input_nodes[: 1 if g.operation(node) in KEEP_SHAPE else None]
    return passes_on and any(_covers(batcher, source, target) for source in sources)


def _accumulate(batcher: Batcher, node: fx.Node, value: Value) -> None:
    """`x[index] += value`, where an index may come up more than once."""
    code, access = batcher.code, plan(batcher, node, slices=False)
    base, indices = access.base, [index for index in access.indices if index is not ...]
    _require_single_indices(batcher, node, base)
    while indices[-1] == ALL:
        indices.pop()
    if len(access.gathered) != len(indices):
        raise Refusal(f"{shown(node)} adds at repeated indices, after a slice")
    if not value.axes and not value.fact.is_tensor:
        _check_for_number(batcher, g.operand(node, 2))
        value = value.with_code(code.method("new_full", base.code, (), value.code))
    else:
        value = _in_dtype(
            batcher, g.operand(node, 2), batcher.places.moved(value, base.device), base
        )
    target = _target(batcher, node, access)
    needs_rank = value.rank == 0 and REST in access.layout and value.axes
    fitted = None if needs_rank else _fitted(batcher, g.operand(node, 2), value, target, False)
    if fitted is None or (target.code in g.upstream(fitted) and target.code.args):
        raise NeedsFacts(f"the rank of what {shown(node)} adds is not known")
    fitted = code.operator("neg", fitted) if info(node).spelling == "-=" else fitted
    code.command("index_put_", base.code, tuple(indices), fitted, accumulate=True)


def _require_single_indices(batcher: Batcher, node: fx.Node, base: Value) -> None:
    """Within one trip, an index that comes up twice counts once."""
    picks = [index for index in g.indices(node) if isinstance(index, fx.Node)]
    if any(batcher.operand(index, base.device).rank != 0 for index in picks):
        raise NeedsFacts(f"the rank of an index in {shown(node)} is not known")


def _last_writers(batcher: Batcher, node: fx.Node) -> Batcher:
    """A batcher for the trips whose store no later trip overwrites."""
    code, access, syntax = batcher.code, plan(batcher, node, slices=False), info(node).syntax
    axes, base = _live_axes(batcher, node), access.base
    simple = all(index is not None and index is not ... for index in access.indices)
    if len(axes) != 1 or axes[0].backwards or batcher.parent or not access.gathered or not simple:
        raise Refusal(
            f"several trips may write one element of `{info(base.code).spelling}`", syntax
        )
    _require_single_indices(batcher, node, base)
    sizes = [batcher.record.dim_size(g.operand(node), dim) for dim in access.gathered]
    place = tuple(access.indices[dim] for dim in access.gathered)
    cell, cells = None, None
    for index, size in zip(place, sizes, strict=True):
        wrapped = code.operator("remainder", code.method("long", index), size)
        cell = (
            wrapped
            if cell is None
            else code.operator("add", code.operator("mul", cell, size), wrapped)
        )
        cells = size if cells is None else cells * size
    assert cell is not None
    order = code.function("torch.arange", axes[0].count, **batcher.places.keyword(base.device))
    last = code.method(
        "scatter_reduce", code.method("new_zeros", order, cells), 0, cell, order, "amax"
    )
    info(cell).hint, info(order).hint, info(last).hint = "cell", "order", "last_writer"
    info(last).name = info(last).name or batcher.site.new_name("last_writer")
    wins = code.operator("eq", code.subscript(last, [cell]), order)
    return conditions.picking(batcher, Value(wins, (axes[0],), batcher.fact(node), base.device))
