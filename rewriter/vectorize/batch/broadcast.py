"""Brings the operands of one operator onto one device, and lines up their axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import ITEM, REST, Layout, Value, aligned, axes_in
from rewriter.vectorize.demands import ELEMENTWISE
from rewriter.vectorize.graph import shown
from rewriter.vectorize.refusal import NeedsFacts


def is_unknown(value: Value) -> bool:
    """Whether it may be a number or a tensor."""
    return not value.fact.is_tensor and bool(value.fact.kind & Kind.SHAPED)


def gather_operands(batcher: Batcher, node: fx.Node, sources: Sequence[fx.Node]) -> list[Value]:
    places = batcher.places
    placed = {n: batcher.operand(n) for n in sources if not batcher.is_placeless(n)}
    tensors = [value for value in placed.values() if value.fact.is_tensor]
    others = [value for value in placed.values() if value.axes]
    device = batcher.near
    if tensors or others:
        device = places.common(tensors or others, exact=node in batcher.observed)
    values = [placed.get(source) or batcher.operand(source, device) for source in sources]
    solid = [v.fact.is_tensor and bool(v.fact.shape.dims) for v in values]
    return [
        replace(places.moved(value, device), device=device) if value.axes and not fixed else value
        for value, fixed in zip(values, solid, strict=True)
    ]


def broadcast(
    batcher: Batcher, node: fx.Node, values: Sequence[Value]
) -> tuple[list[Value], Value]:
    """The operands lined up, and a value with the layout and device of their result."""
    known = [value for value in values if not is_unknown(value)]
    layout = _common_layout(batcher, known)
    padded = any(value.padded for value in values)
    rank = batcher.fact(node).shape.rank
    if (
        layout is None
        and rank
        and g.operation(node) in ELEMENTWISE
        and all(value.rank is not None for value in values if value.axes)
    ):
        # The result's rank is known, so no operand has more dims than that.
        known = [value for value in values if value.axes]
        layout = (*axes_in(_common_layout(batcher, known) or ()), *[ITEM] * rank)
    elif len(known) < len(values) or layout is None:
        layout, padded = _covering_layout(batcher, node, values), True
        known = [value for value in values if value.axes]
    opened = [
        value
        for value in known
        if value.rank is None and value.layout.count(ITEM) == layout.count(ITEM)
    ]
    rest = rest_of(batcher, opened[0]) if opened else None
    lined_up = [aligned(batcher.code, v, layout, rest) if v in known else v for v in values]
    lead = next(value for value in values if value.axes)
    return lined_up, replace(lead, layout=layout, padded=padded)


def _common_layout(batcher: Batcher, values: Sequence[Value]) -> Layout | None:
    shaped = [value for value in values if value.rank != 0]
    if any(value.rank is None for value in shaped):
        if len({batcher.record.symbols.settled(value.fact).shape for value in shaped}) > 1:
            return None
        own: Layout = (REST,)
    else:
        own = (ITEM,) * max((value.rank or 0 for value in shaped), default=0)
    axes = [axis for axis in batcher.order if any(axis in value.axes for value in values)]
    for value in shaped:  # An operand that has everything in a good order can stay as it is.
        whole = value.rank is None or value.rank == len(own)
        alone = all(other.rank == 0 or other.layout == value.layout for other in values)
        if (
            whole
            and list(value.axes) == axes
            and (value.rank is not None or (alone and value.layout[-1] is REST))
        ):
            return value.layout
    return (*axes, *own)


def _covering_layout(batcher: Batcher, node: fx.Node, values: Sequence[Value]) -> Layout:
    """An operand of unknown rank is harmless where another already has all the result's dims."""
    varying = [value for value in values if value.axes]
    layout, demand = _common_layout(batcher, varying), batcher.demands[node]
    within = demand.within
    covers = within and any(
        v.fact.is_tensor and _covers(v, within.rank, v.fact.shape == within) for v in varying
    )
    if layout is None or not covers or demand.rank_matters:
        for source in node.all_input_nodes:
            _pick_a_type(batcher, source)
        raise NeedsFacts(f"the ranks of the operands of {shown(node)} are not known")
    axes = [label for label in layout if label not in (ITEM, REST)]
    for source in node.all_input_nodes:
        for text in batcher.record.unknown_operands(source):
            batcher.site.operands[text].tied_device = varying[0].device
    return (*axes, *([REST] if REST in layout else [ITEM] * layout.count(ITEM)))


def _covers(value: Value, rank: int | None, same_shape: bool) -> bool:
    return same_shape or (rank is not None and value.rank == rank)


def _pick_a_type(batcher: Batcher, source: fx.Node) -> None:
    """A check that an operand is a plain number gives simpler code than allowing for any rank."""
    for text in batcher.record.unknown_operands(source):
        if batcher.site.has_checks and hints.is_number(batcher.site, text):
            batcher.site.narrow(text, WHOLE, checked=True)


def rest_of(batcher: Batcher, value: Value) -> fx.Node | None:
    """Code for how many dims the `REST` of a value stands for."""
    if value.rank is not None or value.padded:
        return None
    shape = batcher.record.symbols.settled(value.fact).shape
    tensor, others = value.code, len(value.layout) - 1
    for node in batcher.record.graph.find_nodes(op="placeholder"):
        fact = batcher.fact(node)
        if fact.is_tensor and shape.rest and fact.shape.rest == shape.rest:
            surplus = len(fact.shape.dims) - fact.shape.skip - len(shape.dims) + shape.skip
            tensor, others = batcher.value(node).code, surplus + value.layout.count(ITEM)
            break
    rank = batcher.code.method("dim", tensor)
    return (
        batcher.code.operator("sub" if others > 0 else "add", rank, abs(others)) if others else rank
    )
