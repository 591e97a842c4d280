"""Values that take in all trips: sums, running sums and stacks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.broadcast import rest_of
from rewriter.vectorize.batch.contraction import contracted
from rewriter.vectorize.batch.layout import (
    ITEM,
    Value,
    aligned,
    arranged,
    axis_dim,
    expanded,
    leading,
    own_dims,
)
from rewriter.vectorize.batch.promotion import dtype_source
from rewriter.vectorize.graph import Axis, Style, info, shown
from rewriter.vectorize.memory import is_too_large_to_sum
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.render import render_operand

_SUMS_IN_PLACE = ("float32", "float64", "int64")


def summed(
    batcher: Batcher, source: fx.Node, value: Value, axes: Sequence[Axis], **keywords: Any
) -> Value:
    code = batcher.code
    if is_too_large_to_sum(batcher.record, source):
        reason = f"summing {shown(source)} for all trips at once would take too much memory"
        raise Refusal(reason, info(source).syntax)
    if not value.axes and value.fact.is_number:
        return value.with_code(_times_trips(batcher, source, value, axes))
    if not value.fact.is_tensor and not value.axes:
        raise NeedsFacts(f"the type of {shown(source)} is not known")
    if not set(axes) <= set(value.axes):
        value = expanded(code, value, [*axes, *(axis for axis in value.axes if axis not in axes)])
    dims = sorted(axis_dim(value, axis) for axis in axes)
    kept = [label for label in value.layout if label not in axes]
    arguments = [] if not kept else [dims[0] if len(dims) == 1 else tuple(dims)]
    return value.with_code(code.method("sum", value.code, *arguments, **keywords), kept)


def _times_trips(batcher: Batcher, source: fx.Node, value: Value, axes: Sequence[Axis]) -> Any:
    """The same number, added on every trip."""
    # With no trips, a count may be negative, and `0 * inf` is NaN or `0 * 0.5` a float.
    if value.fact.kind != Kind.INT or not all(
        axis.length or batcher.site.proves(axis.count, running=False) for axis in axes
    ):
        batcher.site.needs_trips.update(axes)
    factors: list[Any] = [
        axis.length or batcher.code.text(render_operand(axis.count)) for axis in axes
    ]
    factors += [value.code] * (batcher.fact(source).constant != 1 or value.fact.kind != Kind.INT)
    return functools.reduce(functools.partial(batcher.code.operator, "mul"), factors)


def _is_in_place(total: fx.Node) -> bool:
    return any(info(user).spelling in ("+=", "-=") for user in total.users)


def _dtype_keyword(batcher: Batcher, node: fx.Node, value: Value) -> dict[str, Any]:
    """`sum` widens small ints, and half precision under autocast, where `+` does neither."""
    source, start = g.operand(node), batcher.fact(node.args[1])
    code = batcher.code
    if value.fact.is_number:
        return {}
    already_summed = g.operation(source) == "sum" and not source.kwargs.get("dtype")
    if start.is_number and (already_summed or value.fact.dtype in _SUMS_IN_PLACE):
        return {}
    if start.is_number and value.fact.dtype == "bool" and start.kind == Kind.INT:
        return {}
    plain, first = dtype_source(batcher, source, value), batcher.value(g.operand(node, 1))
    if (start.is_number and value.fact.is_floating) or (
        start.is_tensor and start.dtype == value.fact.dtype
    ):
        return {"dtype": code.attribute(plain, "dtype")}
    if start.is_tensor and _is_in_place(node):
        return {"dtype": code.attribute(first.code, "dtype")}
    if (start.is_number and not first.axes) or (
        start.is_tensor and value.fact.shape.dims and not first.axes
    ):
        return {
            "dtype": code.function(
                "torch.result_type", plain if start.is_number else value.code, first.code
            )
        }
    if start.is_tensor and (
        start.shape == value.fact.shape or (start.shape.dims and value.fact.shape.dims)
    ):
        dtypes = (code.attribute(tensor, "dtype") for tensor in (first.code, plain))
        return {"dtype": code.function("torch.promote_types", *dtypes)}
    raise Refusal(f"the dtype in which {shown(node)} adds up is not known")


def sum_over(batcher: Batcher, node: fx.Node) -> Value:
    source, over, tests = g.operand(node), info(node).over, info(node).tests
    level, axes = batcher, list(over)
    if any(map(batcher.is_selected, over)):
        raise Refusal("it sums under a condition that also covers other statements")
    _allow_for_no_items(batcher, node)
    start = batcher.value(g.operand(node, 1))
    if (
        not tests
        and start.fact.is_tensor
        and _is_in_place(node)
        and is_too_large_to_sum(batcher.record, source)
    ):
        if found := contracted(batcher, source, over, start):
            return found
    try:
        conditions.require_harmless(batcher, source, *tests)
        value = _masked(batcher, source, tests)
    except conditions.Harmful:
        if not g.axes_of([test.node for test in tests]) <= set(over):
            raise
        level = conditions.under(batcher, tests)
        value = level.operand(source)
        axes = [axis for axis in over if not level.is_selected(axis)] + [
            a for a in [level.picked] if a
        ]
    total = summed(level, source, value, axes, **_dtype_keyword(batcher, node, value))
    if value.fact.is_number and value.axes and not total.axes:
        if batcher.fact(node).kind not in (Kind.INT, Kind.FLOAT):
            raise Refusal(f"{shown(source)} may be an int or a float", info(source).syntax)
        total = total.with_code(batcher.code.method("item", total.code))
    return batcher.result(node, total.code, total)


def _allow_for_no_items(batcher: Batcher, node: fx.Node) -> None:
    """A total that nothing is added to keeps the type, shape and dtype of its start."""
    term, start = batcher.fact(node.args[0]), batcher.fact(node.args[1])
    if node not in batcher.observed:
        same = True
    elif start.is_number:
        same = start.constant == 0 and term.shape.rank == 0  # 0 may become a zero tensor.
    else:
        in_place = _is_in_place(node)
        same = in_place or (
            term.is_tensor and start.shape == term.shape and start.dtype == term.dtype
        )
    if term.is_number and start.is_number:
        same = start.kind == Kind.FLOAT or term.kind != Kind.FLOAT or bool(info(node).axes)
    if not same and info(node).tests:
        raise Refusal("the type of the total depends on whether any trip adds to it")
    if not same or (term.is_tensor and term.shape.rank != 0):
        batcher.site.needs_trips.update(info(node).over)


def _masked(batcher: Batcher, source: fx.Node, tests: tuple[g.Test, ...]) -> Value:
    value, code = batcher.operand(source), batcher.code
    if not tests:
        return value
    mask = conditions.mask_for(batcher, tests, value.device if value.axes else "")
    if value.fact.constant == 1 and value.fact.kind == Kind.INT:
        return mask
    if not value.axes or not set(mask.axes) <= set(value.axes):
        raise conditions.Harmful(
            f"{shown(source)} is added on some trips only", info(source).syntax
        )
    skipped = aligned(
        code,
        mask.with_code(code.operator("invert", mask.code)),
        value.layout,
        rest_of(batcher, value),
    )
    return value.with_code(code.method("masked_fill", value.code, skipped.code, 0))


def running_sum(batcher: Batcher, node: fx.Node) -> Value:
    (axis,), code = info(node).over, batcher.code
    value = batcher.operand(g.operand(node))
    if batcher.is_selected(axis) or axis not in value.axes:
        raise Refusal(f"{shown(node)} needs its value from the previous trip")
    dim, keywords = axis_dim(value, axis), _dtype_keyword(batcher, node, value)
    terms = code.method("flip", value.code, dim) if axis.backwards else value.code
    total = code.method("cumsum", terms, dim, **keywords)
    return batcher.result(node, code.method("flip", total, dim) if axis.backwards else total, value)


def largest(batcher: Batcher, node: fx.Node) -> Value:
    code, value = batcher.code, batcher.value(g.operand(node))
    top = code.function("builtins.int", code.method("max", value.code))
    return Value(code.function("builtins.max", top, 0), (), batcher.fact(node))


def stack_over(batcher: Batcher, node: fx.Node) -> Value:
    code, over, how = batcher.code, info(node).over, info(node).spelling
    fact = batcher.fact(node)
    if any(map(batcher.is_selected, over)):
        raise Refusal("the list gets an item only on some trips")
    near = "default" if how == "tensor" and "device" not in node.kwargs else ""
    value = batcher.value(g.operand(node), near)
    if not set(over) <= set(value.axes):
        raise Refusal("the list repeats its items, which `repeat` or `expand` says better")
    outer = [axis for axis in value.axes if axis not in over]
    if outer:
        batcher.site.needs_trips.update(axis for axis in info(node).loops)
    if how != "tensor":
        batcher.site.never_empty.update(over)
    if how == "tensor" or outer or len(over) > 1:
        value = leading(code, value, [*outer, *over])
    if backwards := [axis_dim(value, axis) for axis in over if axis.backwards]:
        value = value.with_code(code.method("flip", value.code, *backwards))
    if how == "tensor":
        return _tensor(batcher, node, value, outer)
    if len(over) > 1:
        merged = code.method("flatten", value.code, len(outer), len(outer) + len(over) - 1)
        value = value.with_code(merged, [label for label in value.layout if label not in over[1:]])
    dim = node.kwargs["dim"]
    assert isinstance(dim, int)
    joined = (
        _stacked(batcher, value, outer, over[0], dim)
        if how == "stack"
        else _concatenated(batcher, value, outer, over[0], dim)
    )
    return Value(joined, (*outer, *own_dims(fact.shape)), fact, value.device)


def _stacked(batcher: Batcher, value: Value, outer: list[Axis], axis: Axis, dim: int) -> fx.Node:
    if value.rank is None:
        source, target = axis_dim(value, axis), dim + len(outer) if dim >= 0 else dim
        if source == target:
            return value.code
        swaps = abs(source - target) == 1 and (source < 0) == (target < 0)
        return batcher.code.method(
            "transpose" if swaps else "movedim",
            value.code,
            *(sorted((source, target)) if swaps else (source, target)),
        )
    place = dim % (value.rank + 1)
    layout = (*outer, *[ITEM] * place, axis, *[ITEM] * (value.rank - place))
    return arranged(batcher.code, value, layout).code


def _concatenated(
    batcher: Batcher, value: Value, outer: list[Axis], axis: Axis, dim: int
) -> fx.Node:
    """Concatenating is stacking just before the dim, and then merging the two."""
    place = dim if dim >= 0 else dim - 1
    stacked = _stacked(batcher, value, outer, axis, place)
    first = place + len(outer) if place >= 0 else place
    return batcher.code.method("flatten", stacked, first, first + 1)


def _tensor(batcher: Batcher, node: fx.Node, value: Value, outer: list[Axis]) -> Value:
    code, fact = batcher.code, batcher.fact(node)
    keywords = dict(batcher.fixed(node.kwargs))
    in_place = "device" not in keywords and batcher.places.name(value.device) == "default"
    if in_place and fact.dtype != "default":
        made = code.method("to", value.code, keywords["dtype"]) if keywords else value.code
    else:  # A new tensor has the default dtype and device, whatever they have been set to.
        if fact.dtype in ("int64", "bool") and "dtype" not in keywords:
            keywords["dtype"] = code.constant(f"torch.{fact.dtype}")
        if "dtype" in keywords and info(keywords["dtype"]).spelling.endswith("get_default_dtype()"):
            del keywords["dtype"]
        blank = code.function("torch.empty", *(axis.size for axis in value.axes), **keywords)
        made = code.add("filled", Style.METHOD, "copy_", [blank, value.code])
    return Value(made, (*outer, *own_dims(fact.shape)), fact, fact.device)


RULES: dict[str, BatchRule] = {
    g.SUM_OVER: sum_over,
    g.RUNNING_SUM: running_sum,
    g.LARGEST: largest,
    g.STACK_OVER: stack_over,
}
