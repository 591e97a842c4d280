"""Subscripts: slices where the indices allow it, and index tensors where they do not."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import is_scalar_index
from rewriter.analysis.facts.sizes import ONE, ZERO, Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import numbers
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.broadcast import broadcast
from rewriter.vectorize.batch.layout import (
    ALL,
    ITEM,
    REST,
    Label,
    Layout,
    Value,
    axis_dim,
    dim_at,
    leading,
    permuted,
    tidy,
)
from rewriter.vectorize.graph import Axis, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal, quote


@dataclass
class Access:
    """One subscript for all trips."""

    base: Value
    indices: list[Any] = field(default_factory=list)
    layout: Layout = ()
    gathered: list[int] = field(default_factory=list)  # The positions of index tensors.
    flipped: list[Axis] = field(default_factory=list)  # Their slices run the other way.
    windows: list[tuple[Axis, Size, Size]] = field(default_factory=list)  # With length and step.


def plan(batcher: Batcher, node: fx.Node, slices: bool = True) -> Access:
    """How to say a load or store. Without `slices`, every index that varies becomes a tensor."""
    base = batcher.value(g.operand(node))
    if (
        _moves_early(batcher, node)
        and sum(g.operation(u) == g.LOAD for u in g.operand(node).users) > 1
    ):
        base = batcher.places.moved(base, batcher.places.home)
    access, indices = Access(leading(batcher.code, base)), g.indices(node)
    if base.padded:
        raise NeedsFacts("the rank of an operand is not known")
    shape = batcher.fact(node.args[0]).shape
    used = [index for index in indices if index is not None and index is not ...]
    rank = base.rank
    tail: Layout = (REST,) if rank is None else (ITEM,) * (rank - len(used))
    labels: list[list[Label]] = []
    tensors: dict[int, Value] = {}
    if base.axes and g.axes_of(indices):
        indices, base = _with_own_axes(batcher, access, indices, labels, tensors), access.base
    else:
        access.indices += [ALL] * len(base.axes)
        labels += [[axis] for axis in access.base.axes]
    dim = 0
    for position, index in enumerate(indices):
        if index is ...:
            dim = -sum(later is not None for later in indices[position + 1 :])
        label, said = (
            _index(batcher, access, node, position, shape.size(dim), slices)
            if index is not ...
            else (list(tail), ...)
        )
        if isinstance(said, Value):
            tensors[len(access.indices)] = said
        access.indices.append(said)
        labels.append(label)
        dim += index is not None and index is not ...
    if ... not in indices:
        labels.append(list(tail))
    _place_tensors(batcher, node, access, labels, tensors)
    access.layout = tidy([label for group in labels for label in group])
    if access.layout.count(REST) > 1:
        raise Refusal(f"the rank of an index in {shown(node)} is not known")
    return access


def _moves_early(batcher: Batcher, node: fx.Node) -> bool:
    """Single elements that are going to be moved anyway are best moved once, as they are read."""
    base = g.operand(node)
    if (
        g.operation(node) != g.LOAD
        or info(base).axes
        or any(g.operation(u) == g.STORE and u.args[0] is base for u in base.users)
    ):
        return False
    found = batcher.site.operands.get(info(base).spelling)
    single = batcher.fact(node).shape.rank == 0 or batcher.demands[node].single
    just_stored = all(g.operation(user) == g.STORE for user in node.users)
    return (
        single and not just_stored and node not in batcher.observed and not (found and found.index)
    )


def _with_own_axes(
    batcher: Batcher,
    access: Access,
    indices: tuple[Any, ...],
    labels: list[list[Label]],
    tensors: dict[int, Value],
) -> tuple[Any, ...]:
    """A value that varies and is indexed by one that varies: each trip takes from its own part."""
    for axis in access.base.axes:
        code = batcher.code.function(
            "torch.arange", axis.size, **batcher.places.keyword(access.base.device)
        )
        info(code).hint = info(code).hint or axis.name
        tensors[len(access.indices)] = Value(
            code, (axis,), batcher.record.symbols.unknown(Kind.INT), access.base.device
        )
        access.indices.append(code)
        labels.append([])
    return indices


def _index(
    batcher: Batcher, access: Access, node: fx.Node, position: int, size: Size | None, slices: bool
) -> tuple[list[Label], Any]:
    """The dims that one index leaves, and what takes its place."""
    indices = g.indices(node)
    index, syntax = indices[position], info(node).syntax
    if not g.axes_of(index):
        if index is None or isinstance(index, slice):
            return [ITEM], batcher.fixed(index)
        if isinstance(index, fx.Node) and is_scalar_index(batcher.fact(index)):
            return [], batcher.fixed(index)
        _require_last(batcher, node, position)
        return [REST], batcher.fixed(index)
    others = g.axes_of(indices[:position], indices[position + 1 :], node.args[0])
    if isinstance(index, slice):
        axis = _window(batcher, access, node, index, size, others)
        return [axis], access.indices.pop()
    if (
        not isinstance(index, fx.Node)
        or batcher.fact(index).dtype == "bool"
        or batcher.fact(index).kind == Kind.BOOL
    ):
        raise Refusal(f"the size of {quote(syntax)} changes from trip to trip", syntax)
    if slices and (found := _as_slice(batcher, access, index, size, others)):
        return [found[0]], found[1]
    value = batcher.operand(index, access.base.device)
    value = numbers.cast(batcher, value, Kind.INT) if value.fact.is_number else value
    return [], batcher.places.moved(value, access.base.device)


def _require_last(batcher: Batcher, node: fx.Node, position: int) -> None:
    """An index that may be a list, a mask or a slice can leave any number of dims."""
    indices, syntax = g.indices(node), info(node).syntax
    later = indices[position + 1 :]
    varying = [index for index in indices if g.axes_of(index)]
    simple = all(isinstance(index, slice) and not g.axes_of(index) for index in later)
    if simple and all(batcher.record.size(index) for index in varying) and not batcher.parent:
        return
    for text in batcher.record.unknown_operands(g.nodes_in(indices[position])[0]):
        batcher.site.narrow(text, Kind.INT, checked=True)
    raise NeedsFacts(f"{quote(syntax)} has an index that may pick several items", syntax)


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
) -> tuple[Axis, slice] | None:
    site, linear = batcher.site, _linear(batcher, index, others)
    if linear is None:
        return None
    axis, slope, first = linear
    falls = site.proves(-slope - 1)
    if falls:
        slope, first = -slope, first + slope * (axis.count - 1)
    if not site.proves(slope - 1) or not site.proves(first):
        return None
    if not site.proves(first, running=False):
        site.needs_trips.add(axis)
    access.flipped += [axis] * falls
    start, stop, step = numbers.bounds(axis, slope, first)
    end: Size | int | None = stop
    if size is not None and site.shows(site.meaning(stop) - size, running=False):
        end = None
    elif size is not None and (short := (size - site.meaning(stop)).constant):
        end = -short
    return axis, slice(None if start == ZERO else start, end, None if step == ONE else step)


def _window(
    batcher: Batcher,
    access: Access,
    node: fx.Node,
    index: slice,
    size: Size | None,
    others: frozenset[Axis],
) -> Axis:
    """A slice of one length that moves along. It must never run over the edge, where it would shrink."""
    site, record, syntax = batcher.site, batcher.record, info(node).syntax
    linear, stop = _linear(batcher, index.start, others), record.size(index.stop)
    length = stop - (record.size(index.start) or ZERO) if stop else None
    moves = length is not None and any(str(atom).startswith("#") for atom in length.atoms())
    if (
        linear is None
        or length is None
        or moves
        or index.step is not None
        or size is None
        or g.operation(node) == g.STORE
        or info(node).path
    ):
        raise Refusal(f"the size of {quote(syntax)} may change from trip to trip", syntax)
    axis, step, first = linear
    end, limit = first + step * (axis.count - 1) + length, record.spell_size(size)
    if limit is None:
        raise Refusal(f"{quote(syntax)} may run over the edge", syntax)
    site.require(step - 1, f"{step} > 0", syntax)
    site.require(length - 1, f"{length} > 0", syntax)
    site.require(first, f"{first} >= 0", syntax)
    site.require(limit - end, f"{end} <= {limit}", syntax)
    site.needs_trips.add(axis)
    fills = site.proves(end + step - 1 - limit)
    access.windows.append((axis, length, step))
    access.indices.append(slice(None if first == ZERO else first, None if fills else end))
    return axis


def _place_tensors(
    batcher: Batcher,
    node: fx.Node,
    access: Access,
    labels: list[list[Label]],
    tensors: dict[int, Value],
) -> None:
    """Index tensors broadcast together. Their dims go where they stand, or first if they are apart."""
    if not tensors:
        return
    if any(REST in group for group in labels[:-1]) and ... not in access.indices:
        raise NeedsFacts(f"{shown(node)} has an index that may pick several items")
    values, shape = broadcast(batcher, node, list(tensors.values()))
    access.gathered = list(tensors)
    for position, value in zip(tensors, values, strict=True):
        access.indices[position] = value.code
    first, last = min(tensors), max(tensors)
    apart = any(labels[position] for position in range(first, last))
    if (apart and shape.rank != 0) or shape.padded:
        raise NeedsFacts(f"the rank of an index in {shown(node)} is not known")
    labels.insert(0 if apart else first, list(shape.layout))


def load(batcher: Batcher, node: fx.Node) -> Value:
    access, code = plan(batcher, node), batcher.code
    picked = code.subscript(access.base.code, access.indices)
    if access.gathered:
        info(picked).gathers = True
    value = Value(picked, access.layout, batcher.fact(node), access.base.device)
    value = _unfolded(batcher, flipped(batcher, value, access), access)
    if value.code is not access.base.code and not info(g.operand(node)).axes:
        name = info(g.operand(node)).name or info(g.operand(node)).spelling.rpartition(".")[2]
        suffix = "".join(axis.name for axis in value.axes if len(axis.name) < 3) or "part"
        info(value.code).hint = f"{name}_{suffix}" if name.isidentifier() else "part"
    return (
        batcher.places.moved(value, batcher.places.home) if _moves_early(batcher, node) else value
    )


def flipped(batcher: Batcher, value: Value, access: Access) -> Value:
    dims = [axis_dim(value, axis) for axis in access.flipped if axis in value.axes]
    return value.with_code(batcher.code.method("flip", value.code, *dims)) if dims else value


def _unfolded(batcher: Batcher, value: Value, access: Access) -> Value:
    """`unfold` puts each window's dim last, and it belongs right after its axis."""
    if not access.windows:
        return value
    code, tensor, layout = batcher.code, value.code, value.layout
    windows = {axis: (length, step) for axis, length, step in access.windows}
    if REST in layout[: max(layout.index(axis) for axis in windows)]:
        raise NeedsFacts("the rank of a windowed tensor is not known")
    wanted: list[Label] = []
    order: list[int] = []
    for position, label in enumerate(layout):
        wanted.append(label)
        order.append(position)
        if isinstance(label, Axis) and label in windows:
            tensor = code.method("unfold", tensor, dim_at(layout, position), *windows[label])
            wanted.append(ITEM)
            order.append(len(layout) + len(order) - position - 1)
    if REST not in layout:
        return value.with_code(permuted(code, tensor, order), wanted)
    targets = tuple(place for place, source in enumerate(order) if source >= len(layout))
    dims = (-1, targets[0]) if len(targets) == 1 else (tuple(range(-len(targets), 0)), targets)
    return replace(value, code=code.method("movedim", tensor, *dims), layout=tidy(wanted))
