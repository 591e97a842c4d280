"""Brings the operands of one operator onto one device, and lines up their axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import fx

from rewriter.analysis.facts.fact import Shape
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import (
    ITEM,
    REST,
    Layout,
    Value,
    aligned,
    axes_in,
    own_in,
    tidy,
)
from rewriter.vectorize.demands import ELEMENTWISE
from rewriter.vectorize.graph import shown
from rewriter.vectorize.refusal import NeedsFacts


def gather_operands(batcher: Batcher, node: fx.Node, sources: Sequence[fx.Node]) -> list[Value]:
    """The batched operands, on the device where the loop combined them."""
    placed = {n: batcher.operand(n) for n in sources if not batcher.is_placeless(n)}
    tensors = [value for value in placed.values() if value.fact.is_tensor]
    deciding = tensors or [value for value in placed.values() if value.axes]
    device = batcher.near
    if deciding:
        device = batcher.places.common(deciding, exact=node in batcher.observed)
    values = [placed.get(source) or batcher.operand(source, device) for source in sources]
    return [
        replace(batcher.places.moved(value, device), device=device)
        if value.axes and not value.has_dims
        else value
        for value in values
    ]


def broadcast(
    batcher: Batcher, node: fx.Node, values: Sequence[Value]
) -> tuple[list[Value], Value]:
    """The operands lined up, and a value with the layout and device of their result."""
    varying = [value for value in values if value.axes]
    to_align = [value for value in values if not value.is_unknown]
    layout = _common_layout(batcher, to_align)
    padded = any(value.padded for value in values)
    rank = batcher.fact(node).shape.rank
    ranks_known = all(value.rank is not None for value in varying)
    if layout is None and rank and ranks_known and g.operation(node) in ELEMENTWISE:
        # The result's rank is known, so no operand has more dims than that.
        layout, to_align = (
            (*axes_in(_common_layout(batcher, varying) or ()), *[ITEM] * rank),
            varying,
        )
    elif layout is None or any(value.is_unknown for value in values):
        layout, to_align, padded = _covering_layout(batcher, node, varying), varying, True
    open_ended = [
        value
        for value in to_align
        if value.rank is None and value.layout.count(ITEM) == layout.count(ITEM)
    ]
    rest = rest_of(batcher, open_ended[0]) if open_ended else None
    lined_up = [aligned(batcher.code, v, layout, rest) if v in to_align else v for v in values]
    return lined_up, replace(varying[0], layout=layout, padded=padded)


def _common_layout(batcher: Batcher, values: Sequence[Value]) -> Layout | None:
    """A layout that all the values broadcast to. None if their ranks do not settle one."""
    shaped = [value for value in values if value.rank != 0]
    if any(value.rank is None for value in shaped):
        if len({batcher.record.symbols.settled(value.fact).shape for value in shaped}) > 1:
            return None
        own: Layout = (REST,)
    else:
        own = (ITEM,) * max((value.rank or 0 for value in shaped), default=0)
    axes = batcher.axes_of(values)
    for value in shaped:  # An operand that has everything in a good order can stay as it is.
        if value.rank is None:
            agreed = all(other.layout == value.layout for other in shaped)
            suits_all = agreed and value.layout[-1] is REST
        else:
            suits_all = value.rank == len(own)
        if suits_all and list(value.axes) == axes:
            return value.layout
    return (*axes, *own)


def _covering_layout(batcher: Batcher, node: fx.Node, varying: Sequence[Value]) -> Layout:
    """An operand of unknown rank is harmless where another already has all the result's dims."""
    layout, demand = _common_layout(batcher, varying), batcher.demands[node]
    covered = any(_covers(value, demand.within) for value in varying)
    unknown = batcher.unknown_operands(node.all_input_nodes)
    if layout is None or not covered or demand.rank_matters:
        for text in unknown:
            # A check for a plain number gives simpler code than allowing for any rank.
            if batcher.site.has_checks and hints.is_number(batcher.site, text):
                batcher.site.narrow(text, WHOLE, checked=True)
        raise NeedsFacts(f"the ranks of the operands of {shown(node)} are not known")
    for text in unknown:
        batcher.site.operands[text].tied_device = varying[0].device
    return (*axes_in(layout), *tidy(own_in(layout)))


def _covers(value: Value, shape: Shape | None) -> bool:
    if shape is None or not value.fact.is_tensor:
        return False
    return value.fact.shape == shape or (shape.rank is not None and value.rank == shape.rank)


def rest_of(batcher: Batcher, value: Value) -> fx.Node | None:
    """Code for how many dims the `REST` of a value stands for."""
    if value.rank is not None or value.padded:
        return None
    tensor, others = _ending_alike(batcher, value)
    rank = batcher.code.method("dim", tensor)
    if not others:
        return rank
    return batcher.code.operator("sub" if others > 0 else "add", rank, abs(others))


def _ending_alike(batcher: Batcher, value: Value) -> tuple[fx.Node, int]:
    """The plainest tensor with the `REST` of a value, and how many more dims than that it has."""
    shape = batcher.record.symbols.settled(value.fact).shape
    for node in batcher.record.graph.find_nodes(op="placeholder"):
        fact = batcher.fact(node)
        if fact.is_tensor and shape.rest and fact.shape.rest == shape.rest:
            surplus = (len(fact.shape.dims) - fact.shape.skip) - (len(shape.dims) - shape.skip)
            return batcher.value(node).code, surplus + value.layout.count(ITEM)
    return value.code, len(value.layout) - 1
