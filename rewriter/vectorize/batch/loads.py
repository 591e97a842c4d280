"""Reads of a tensor at indices that vary."""

from __future__ import annotations

import itertools

from torch import fx

from rewriter.analysis.facts.sizes import ONE
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.access import Access, flipped, moves_early, plan, subscripted
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.code import last_name
from rewriter.vectorize.batch.layout import (
    ITEM,
    REST,
    Label,
    Value,
    dim_argument,
    dim_at,
    permuted,
)
from rewriter.vectorize.graph import Axis, info
from rewriter.vectorize.refusal import NeedsFacts


def load(batcher: Batcher, node: fx.Node) -> Value:
    access = plan(batcher, node)
    value = subscripted(batcher, node, access)
    if access.gathered:
        info(value.code).gathers = True
    value = _unfolded(batcher, flipped(batcher, value, access), access)
    if value.code is not access.base.code and not info(g.operand(node)).axes:
        info(value.code).hint = _name_for_part(g.operand(node), value)
    if moves_early(batcher, node):
        return batcher.places.moved(value, batcher.places.home)
    return value


def _name_for_part(base: fx.Node, value: Value) -> str:
    """Such as `x_ij`. Longer names of loop variables would not read well when joined."""
    name = info(base).name or last_name(base)
    suffix = "".join(axis.name for axis in value.axes if len(axis.name) < 3) or "part"
    return f"{name}_{suffix}" if name.isidentifier() else "part"


def _unfolded(batcher: Batcher, value: Value, access: Access) -> Value:
    """`unfold` puts each window's dim last, and it belongs right after its axis."""
    if not access.windows:
        return value
    code, tensor, layout = batcher.code, value.code, value.layout
    windows = {axis: (length, step) for axis, length, step in access.windows}
    if REST in layout[: max(layout.index(axis) for axis in windows)]:
        raise NeedsFacts("the rank of a windowed tensor is not known")
    if list(windows.values()) == [(ONE, ONE)]:  # `x[i : i + 1]` only keeps a dim.
        after = layout.index(next(iter(windows))) + 1
        kept = code.method("unsqueeze", tensor, after)
        return value.with_code(kept, [*layout[:after], ITEM, *layout[after:]])
    wanted: list[Label] = []
    order: list[int] = []
    window_dims = itertools.count(len(layout))
    for position, label in enumerate(layout):
        wanted.append(label)
        order.append(position)
        if isinstance(label, Axis) and label in windows:
            tensor = code.method("unfold", tensor, dim_at(layout, position), *windows[label])
            wanted.append(ITEM)
            order.append(next(window_dims))
    if REST not in layout:
        return value.with_code(permuted(code, tensor, order), wanted)
    targets = [place for place, source in enumerate(order) if source >= len(layout)]
    sources = range(-len(targets), 0)
    moved = code.method("movedim", tensor, dim_argument(sources), dim_argument(targets))
    return value.with_code(moved, wanted)
