"""Subscripts: slices where the indices allow it, and index tensors where they do not."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import is_scalar_index
from rewriter.analysis.facts.sizes import ONE, ZERO, Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import numbers
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.broadcast import broadcast
from rewriter.vectorize.batch.code import is_stored_to
from rewriter.vectorize.batch.layout import (
    ALL,
    ITEM,
    REST,
    Label,
    Layout,
    Value,
    axis_dim,
    leading,
    require_unpadded,
    tidy,
)
from rewriter.vectorize.batch.reasons import unknown_index_rank
from rewriter.vectorize.graph import Axis, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal


@dataclass
class Access:
    """One subscript for all trips."""

    base: Value
    indices: list[Any] = field(default_factory=list)
    layout: Layout = ()
    gathered: list[int] = field(default_factory=list)  # The positions of index tensors.
    flipped: list[Axis] = field(default_factory=list)  # Their slices run the other way.
    windows: list[tuple[Axis, Size, Size]] = field(default_factory=list)  # With length and step.
    fixed_picks: bool = False  # An index that is the same on all trips may be a list or tensor.

    @property
    def is_view(self) -> bool:
        return not self.gathered and not self.fixed_picks


@dataclass(frozen=True)
class _Part:
    """What takes the place of one index. A `Value` is an index tensor that is not yet lined up."""

    index: Any
    leaves: Layout = ()  # The dims that it leaves in the result.


def plan(batcher: Batcher, node: fx.Node, slices: bool = True) -> Access:
    """How to say a load or store. Without `slices`, every index that varies becomes a tensor."""
    access, indices = Access(_base(batcher, node)), g.indices(node)
    rank = access.base.rank
    used = sum(index is not None and index is not ... for index in indices)
    unindexed: Layout = (REST,) if rank is None else (ITEM,) * (rank - used)
    if g.axes_of(indices):  # Each trip takes from its own part of a base that varies.
        parts = [_Part(_each_trip(batcher, access.base, axis)) for axis in access.base.axes]
    else:
        parts = [_Part(ALL, (axis,)) for axis in access.base.axes]
    for position, index in enumerate(indices):
        if index is ...:
            parts.append(_Part(..., unindexed))
        elif g.axes_of(index):
            parts.append(_varying_index(batcher, access, node, position, slices))
        else:
            parts.append(_fixed_index(batcher, node, position))
    access.indices = [part.index for part in parts]
    access.fixed_picks = any(REST in part.leaves and part.index is not ... for part in parts)
    labels = _line_up_tensors(batcher, node, access, parts)
    access.layout = tidy(labels if ... in indices else [*labels, *unindexed])
    if access.layout.count(REST) > 1:
        raise Refusal(f"the rank of an index in {shown(node)} is not known")
    return access


def _base(batcher: Batcher, node: fx.Node) -> Value:
    source = g.operand(node)
    base = batcher.value(source)
    if moves_early(batcher, node) and sum(g.operation(u) == g.LOAD for u in source.users) > 1:
        base = batcher.places.moved(base, batcher.places.home)  # One move serves all the loads.
    require_unpadded(base)
    return leading(batcher.code, base)


def moves_early(batcher: Batcher, node: fx.Node) -> bool:
    """Single elements that are going to be moved anyway are best moved once, as they are read."""
    base = g.operand(node)
    if g.operation(node) != g.LOAD or info(base).axes or is_stored_to(base):
        return False
    found = batcher.record.accessed(node)
    single = batcher.fact(node).shape.rank == 0 or batcher.demands[node].single
    just_stored = all(g.operation(user) == g.STORE for user in node.users)
    is_index = found is not None and found.index
    return single and not (just_stored or is_index or node in batcher.observed)


def _each_trip(batcher: Batcher, base: Value, axis: Axis) -> Value:
    code = batcher.code.function("torch.arange", axis.size, **batcher.places.keyword(base.device))
    info(code).hint = info(code).hint or axis.name
    return Value(code, (axis,), batcher.record.symbols.unknown(Kind.INT), base.device)


def _fixed_index(batcher: Batcher, node: fx.Node, position: int) -> _Part:
    index = g.indices(node)[position]
    if index is None or isinstance(index, slice):
        return _Part(batcher.fixed(index), (ITEM,))
    if isinstance(index, fx.Node) and is_scalar_index(batcher.fact(index)):
        return _Part(batcher.fixed(index))
    _require_last(batcher, node, position)
    return _Part(batcher.fixed(index), (REST,))


def _varying_index(
    batcher: Batcher, access: Access, node: fx.Node, position: int, slices: bool
) -> _Part:
    indices = g.indices(node)
    index = indices[position]
    size = batcher.fact(node.args[0]).shape.size(g.indexed_dim(indices, position))
    others = g.axes_of(indices[:position], indices[position + 1 :], node.args[0])
    if isinstance(index, slice):
        return _window(batcher, access, node, index, size, others)
    fact = batcher.fact(index)
    if not isinstance(index, fx.Node) or fact.dtype == "bool" or fact.kind == Kind.BOOL:
        raise Refusal(f"the size of {shown(node)} changes from trip to trip", info(node).syntax)
    if slices and (part := _as_slice(batcher, access, index, size, others)):
        return part
    value = batcher.operand(index, access.base.device)
    if value.fact.is_number:
        value = numbers.cast(batcher, value, Kind.INT)
    elif _may_be_empty_floats(batcher, index):
        batcher.site.needs_trips.update(info(index).axes)
    return _Part(batcher.places.moved(value, access.base.device))


def _may_be_empty_floats(batcher: Batcher, index: fx.Node) -> bool:
    """`torch.tensor([])` often stands for no indices, and torch refuses its dtype as an index."""
    if batcher.fact(index).dtype in ("int32", "int64"):
        return False
    operands = map(batcher.record.accessed, g.upstream(index))
    return any(found and len(found.declared.shape.dims) < 2 for found in operands)


def _require_last(batcher: Batcher, node: fx.Node, position: int) -> None:
    """An index that may be a list, a mask or a slice can leave any number of dims."""
    indices, syntax = g.indices(node), info(node).syntax
    later = indices[position + 1 :]
    varying = [index for index in indices if g.axes_of(index)]
    simple = all(isinstance(index, slice) and not g.axes_of(index) for index in later)
    if simple and all(batcher.record.size(index) for index in varying) and not batcher.parent:
        return
    for source in g.nodes_in(indices[position])[:1]:
        batcher.check_type(source, Kind.INT)
    raise NeedsFacts(f"{shown(node)} has an index that may pick several items", syntax)


def _linear(
    batcher: Batcher, index: Any, others: frozenset[Axis]
) -> tuple[Axis, Size, Size] | None:
    """The axis, slope and first value of an index that alone follows one axis."""
    size, axes = batcher.record.size(index), g.axes_of(index)
    if size is None or len(axes) != 1 or axes & others or any(map(batcher.is_selected, axes)):
        return None
    (axis,) = axes
    parts = size.split(axis.symbol)
    return (axis, *parts) if parts else None


def _as_slice(
    batcher: Batcher, access: Access, index: fx.Node, size: Size | None, others: frozenset[Axis]
) -> _Part | None:
    """The slice for an index that steps evenly and never wraps around."""
    site, linear = batcher.site, _linear(batcher, index, others)
    if linear is None:
        return None
    axis, slope, first = linear
    falls = site.proves(-slope - 1)
    if falls:  # A slice cannot step down, so take the same elements upwards and flip them.
        slope, first = -slope, first + slope * (axis.count - 1)
    if not site.proves(slope - 1) or not site.proves(first):
        return None
    if falls:
        access.flipped.append(axis)
    start, stop, step = numbers.bounds(axis, slope, first)
    end = _plainest_stop(batcher, stop, size)
    said = slice(None if start == ZERO else start, end, None if step == ONE else step)
    return _Part(said, (axis,))


def _plainest_stop(batcher: Batcher, stop: Size, size: Size | None) -> Size | int | None:
    """None for the end of the dim, and a negative number for a constant distance from it."""
    if size is None:
        return stop
    excess = batcher.site.meaning(stop) - size
    if batcher.site.shows(excess, running=False):
        return None
    return excess.constant or stop


def _window(
    batcher: Batcher,
    access: Access,
    node: fx.Node,
    index: slice,
    size: Size | None,
    others: frozenset[Axis],
) -> _Part:
    """A slice of one length that moves along. It must not run over the edge, and shrink there."""
    site, record, syntax = batcher.site, batcher.record, info(node).syntax
    linear, stop = _linear(batcher, index.start, others), record.size(index.stop)
    length = stop - (record.size(index.start) or ZERO) if stop else None
    # Windows overlap, so they cannot be written; and a condition may be what keeps them inside.
    plain_read = g.operation(node) == g.LOAD and not info(node).path and index.step is None
    if not plain_read or linear is None or size is None or length is None or g.varies(length):
        raise Refusal(f"the size of {shown(node)} may change from trip to trip", syntax)
    axis, step, first = linear
    end, limit = first + step * (axis.count - 1) + length, record.spell_size(size)
    if limit is None:
        raise Refusal(f"{shown(node)} may run over the edge", syntax)
    site.require(step - 1, f"{step} > 0", syntax)
    site.require(length - 1, f"{length} > 0", syntax)
    site.require(first, f"{first} >= 0", syntax)
    site.require(limit - end, f"{end} <= {limit}", syntax)
    site.needs_trips.add(axis)
    fills = site.proves(end + step - 1 - limit)
    access.windows.append((axis, length, step))
    return _Part(slice(None if first == ZERO else first, None if fills else end), (axis,))


def _line_up_tensors(
    batcher: Batcher, node: fx.Node, access: Access, parts: list[_Part]
) -> list[Label]:
    """Broadcast the index tensors together, and give the dims that all the parts leave."""
    groups = [part.leaves for part in parts]
    access.gathered = [k for k, part in enumerate(parts) if isinstance(part.index, Value)]
    if access.gathered:
        if any(REST in group for group in groups) and ... not in access.indices:
            raise NeedsFacts(f"{shown(node)} has an index that may pick several items")
        tensors, shape = broadcast(batcher, node, [parts[k].index for k in access.gathered])
        for position, tensor in zip(access.gathered, tensors, strict=True):
            access.indices[position] = tensor.code
        # Their dims go where they stand, or first if other dims lie between them.
        first, last = access.gathered[0], access.gathered[-1]
        apart = any(groups[first:last])
        if (apart and shape.rank != 0) or shape.padded:
            raise unknown_index_rank(node)
        groups.insert(0 if apart else first, shape.layout)
    return [label for group in groups for label in group]


def subscripted(batcher: Batcher, node: fx.Node, access: Access) -> Value:
    code = batcher.code.subscript(access.base.code, access.indices)
    return Value(code, access.layout, batcher.fact(node), access.base.device)


def flipped(batcher: Batcher, value: Value, access: Access) -> Value:
    """Turned between the order of the trips and that of the slices."""
    dims = [axis_dim(value, axis) for axis in access.flipped if axis in value.axes]
    return value.with_code(batcher.code.method("flip", value.code, *dims)) if dims else value
