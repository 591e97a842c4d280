"""Values that take in all trips: sums, running sums and maxima."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions, stacks
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.broadcast import rest_of
from rewriter.vectorize.batch.contraction import contracted
from rewriter.vectorize.batch.layout import (
    Value,
    aligned,
    axis_dim,
    dim_argument,
    expanded,
)
from rewriter.vectorize.batch.promotion import dtype_source
from rewriter.vectorize.graph import Axis, info, shown
from rewriter.vectorize.memory import is_too_large_to_sum
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.render import render_operand

_KEPT_BY_SUM = ("float32", "float64", "int64")


def summed(
    batcher: Batcher, source: fx.Node, value: Value, axes: Sequence[Axis], **keywords: Any
) -> Value:
    code = batcher.code
    if is_too_large_to_sum(batcher.record, source):
        reason = f"summing {shown(source)} for all trips at once would take too much memory"
        raise Refusal(reason, info(source).syntax)
    if value.is_fixed_number:
        return value.with_code(_times_trips(batcher, source, value, axes))
    if not value.fact.is_tensor and not value.axes:
        raise NeedsFacts(f"the type of {shown(source)} is not known")
    if not set(axes) <= set(value.axes):
        value = expanded(code, value, [*axes, *(axis for axis in value.axes if axis not in axes)])
    dims = sorted(axis_dim(value, axis) for axis in axes)
    kept = [label for label in value.layout if label not in axes]
    arguments = [dim_argument(dims)] if kept else []
    return value.with_code(code.method("sum", value.code, *arguments, **keywords), kept)


def _times_trips(batcher: Batcher, source: fx.Node, value: Value, axes: Sequence[Axis]) -> fx.Node:
    """The same number, added on every trip."""
    site, code, is_int = batcher.site, batcher.code, value.fact.kind == Kind.INT
    # With no trips, a count may be negative, and `0 * inf` is NaN or `0 * 0.5` a float.
    never_negative = all(axis.length or site.proves(axis.count, running=False) for axis in axes)
    if not (is_int and never_negative):
        site.needs_trips.update(axes)
    factors = [axis.length or code.text(render_operand(axis.count)) for axis in axes]
    if not (is_int and batcher.fact(source).constant == 1):
        factors.append(value.code)
    return functools.reduce(functools.partial(code.operator, "mul"), factors)


def _is_in_place(total: fx.Node) -> bool:
    return any(info(user).spelling in ("+=", "-=") for user in total.users)


def _dtype_keyword(batcher: Batcher, node: fx.Node, terms: Value) -> dict[str, fx.Node]:
    """`sum` widens small ints, and half precision under autocast, where `+` does neither."""
    if _sum_keeps_dtype(batcher, node, terms.fact):
        return {}
    return {"dtype": _dtype_of_total(batcher, node, terms)}


def _sum_keeps_dtype(batcher: Batcher, node: fx.Node, term: Fact) -> bool:
    source, start = g.operand(node), batcher.fact(node.args[1])
    if term.is_number:
        return True
    already_summed = g.operation(source) == "sum" and not source.kwargs.get("dtype")
    counts = term.dtype == "bool" and start.kind == Kind.INT
    return start.is_number and (already_summed or counts or term.dtype in _KEPT_BY_SUM)


def _dtype_of_total(batcher: Batcher, node: fx.Node, terms: Value) -> fx.Node:
    """The dtype that adding one term to the start gives."""
    code, term, start = batcher.code, terms.fact, batcher.fact(node.args[1])
    plain = dtype_source(batcher, g.operand(node), terms)
    initial = batcher.value(g.operand(node, 1))
    if start.is_number:
        if term.is_floating:
            return code.dtype(plain)
        if not initial.axes:
            return code.function("torch.result_type", plain, initial.code)
    elif start.is_tensor:
        if start.dtype == term.dtype:
            return code.dtype(plain)
        if _is_in_place(node):
            return code.dtype(initial.code)
        if term.shape.dims and not initial.axes:
            return code.function("torch.result_type", terms.code, initial.code)
        # Neither gives way to the other if both have dims, or neither has.
        if start.shape == term.shape or (start.shape.dims and term.shape.dims):
            return code.function("torch.promote_types", code.dtype(initial.code), code.dtype(plain))
    raise Refusal(f"the dtype in which {shown(node)} adds up is not known")


def sum_over(batcher: Batcher, node: fx.Node) -> Value:
    source, over, tests = g.operand(node), info(node).over, info(node).tests
    if any(map(batcher.is_selected, over)):
        raise Refusal("it sums under a condition that also covers other statements")
    _allow_for_no_items(batcher, node)
    start = batcher.value(g.operand(node, 1))
    fills_start = not tests and start.fact.is_tensor and _is_in_place(node)
    if fills_start and (product := contracted(batcher, source, over, start)):
        return product
    level, terms, axes = _terms(batcher, node)
    total = summed(level, source, terms, axes, **_dtype_keyword(batcher, node, terms))
    if terms.fact.is_number and terms.axes and not total.axes:  # The loop's total was a number.
        if batcher.fact(node).kind not in (Kind.INT, Kind.FLOAT):
            raise Refusal(f"{shown(source)} may be an int or a float", info(source).syntax)
        return batcher.result(node, batcher.code.method("item", total.code), total)
    return batcher.result(node, total.code, total)


def _terms(batcher: Batcher, node: fx.Node) -> tuple[Batcher, Value, list[Axis]]:
    """What a sum takes in, along which axes: all trips masked, or else the picked ones."""
    source, over, tests = g.operand(node), info(node).over, info(node).tests
    try:
        conditions.require_harmless(batcher, source, *tests)
        return batcher, _masked(batcher, source, tests), list(over)
    except conditions.Harmful:
        if not g.axes_of([test.node for test in tests]) <= set(over):
            raise
    level, picked_outside = conditions.under(batcher, tests), batcher.live_axes(())
    axes = [axis for axis in level.live_axes(over) if axis not in picked_outside]
    return level, level.operand(source), axes


def _allow_for_no_items(batcher: Batcher, node: fx.Node) -> None:
    """A total that nothing is added to keeps the type, shape and dtype of its start."""
    term, same = batcher.fact(node.args[0]), _empty_sum_will_do(batcher, node)
    if not same and info(node).tests:
        raise Refusal("the type of the total depends on whether any trip adds to it")
    if not same or (term.is_tensor and term.shape.rank != 0):
        batcher.site.needs_trips.update(info(node).over)


def _empty_sum_will_do(batcher: Batcher, node: fx.Node) -> bool:
    """Whether later code takes the start plus a sum of nothing for the start itself."""
    term, start = batcher.fact(node.args[0]), batcher.fact(node.args[1])
    if term.is_number and start.is_number:
        turns_float = start.kind != Kind.FLOAT and term.kind == Kind.FLOAT
        return not turns_float or bool(info(node).axes)
    if node not in batcher.observed:
        return True
    if start.is_number:
        return start.constant == 0 and term.shape.rank == 0  # 0 may become a zero tensor.
    alike = term.is_tensor and start.shape == term.shape and start.dtype == term.dtype
    return alike or _is_in_place(node)


def _masked(batcher: Batcher, source: fx.Node, tests: g.Path) -> Value:
    """The terms, with 0 where a test fails. Multiplying by the mask would keep inf and NaN."""
    value, code = batcher.operand(source), batcher.code
    if not tests:
        return value
    mask = conditions.mask_for(batcher, tests, value.device if value.axes else "")
    if value.fact.constant == 1 and value.fact.kind == Kind.INT:
        return mask
    if not value.axes or not set(mask.axes) <= set(value.axes):
        reason = f"{shown(source)} is added on some trips only"
        raise conditions.Harmful(reason, info(source).syntax)
    skipped = mask.with_code(code.operator("invert", mask.code))
    skipped = aligned(code, skipped, value.layout, rest_of(batcher, value))
    return value.with_code(code.method("masked_fill", value.code, skipped.code, 0))


def running_sum(batcher: Batcher, node: fx.Node) -> Value:
    (axis,), code = info(node).over, batcher.code
    value = batcher.operand(g.operand(node))
    if batcher.is_selected(axis) or axis not in value.axes:
        raise Refusal(f"{shown(node)} needs its value from the previous trip")
    dim, keywords = axis_dim(value, axis), _dtype_keyword(batcher, node, value)

    def in_loop_order(tensor: fx.Node) -> fx.Node:
        return code.method("flip", tensor, dim) if axis.backwards else tensor

    total = code.method("cumsum", in_loop_order(value.code), dim, **keywords)
    return batcher.result(node, in_loop_order(total), value)


def largest(batcher: Batcher, node: fx.Node) -> Value:
    code, value = batcher.code, batcher.value(g.operand(node))
    top = code.function("builtins.int", code.method("max", value.code))
    return Value(code.function("builtins.max", top, 0), (), batcher.fact(node))


RULES: dict[str, BatchRule] = {
    g.SUM_OVER: sum_over,
    g.RUNNING_SUM: running_sum,
    g.LARGEST: largest,
    g.STACK_OVER: stacks.stack_over,
}
