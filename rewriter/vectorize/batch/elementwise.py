"""Operators that work on each element by itself."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions, numbers
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.broadcast import broadcast, gather_operands
from rewriter.vectorize.batch.layout import Value, aligned
from rewriter.vectorize.batch.promotion import dtype_source, promoted
from rewriter.vectorize.demands import KEEP_SHAPE
from rewriter.vectorize.graph import Style, Test, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal

_OPTIONS = Kind.NONE | Kind.OTHER | Kind.DTYPE | Kind.DEVICE
# These take a number only as a number, never as a tensor of them.
_NUMBERS_ONLY = {"masked_fill": 2}


def unary(batcher: Batcher, node: fx.Node) -> Value:
    value = batcher.operand(g.operand(node))
    if not value.fact.is_tensor or not value.axes:
        raise NeedsFacts(f"{shown(node)} is not applied to a tensor that varies")
    rest = [_plain_argument(batcher, node, argument) for argument in node.args[1:]]
    code = batcher.code.like(node, [value.code, *rest], batcher.fixed(node.kwargs))
    result = batcher.result(node, code, value)
    moves = batcher.fact(node).device != batcher.fact(node.args[0]).device
    return replace(result, device=result.fact.device) if moves else result


def _plain_argument(batcher: Batcher, node: fx.Node, argument: Any) -> Any:
    """`x.to(y)` and `x.type_as(y)` want only the dtype and device of `y`."""
    if (
        g.operation(node) in ("to", "type_as")
        and isinstance(argument, fx.Node)
        and info(argument).axes
    ):
        value = batcher.value(argument)
        plain = dtype_source(batcher, argument, value)
        same_place = any(
            batcher.value(n).code is plain and batcher.fact(n).device == value.fact.device
            for n in g.upstream(argument)
            if n.op == "placeholder"
        )
        return plain if same_place else value.code
    return batcher.fixed(argument)


def broadcasting(batcher: Batcher, node: fx.Node) -> Value:
    name = g.operation(node)
    sources = [n for n in node.all_input_nodes if not batcher.fact(n).within(_OPTIONS)]
    only_numbers = [
        *node.args[_NUMBERS_ONLY.get(name, 9) :],
        node.kwargs.get("alpha"),
        node.kwargs.get("value"),
    ]
    if g.axes_of(only_numbers) or len(g.nodes_in(node.args, node.kwargs)) != len(
        g.nodes_in([a for a in (*node.args, *node.kwargs.values()) if isinstance(a, fx.Node)])
    ):
        raise Refusal(f"an argument of {shown(node)} changes from trip to trip")
    values = gather_operands(batcher, node, sources)
    # A mask takes no part in promotion.
    masks = (
        node.args[:1]
        if name == "where" and info(node).style == Style.FUNCTION
        else node.args[1:2]
        if name in ("where", "masked_fill")
        else ()
    )
    data = [k for k, source in enumerate(sources) if source not in masks]
    cast = promoted(batcher, node, [sources[k] for k in data], [values[k] for k in data])
    for position, value in zip(data, cast, strict=True):
        values[position] = value
    if (
        name.startswith(("clamp", "clip"))
        and len({bool(v.axes) or v.fact.is_tensor for v in values[1:]}) > 1
    ):
        raise Refusal(f"{shown(node)} has one bound that varies and one that does not")
    values, shape = broadcast(batcher, node, values)
    codes = dict(zip(sources, (value.code for value in values), strict=True))

    def batched(source: fx.Node) -> fx.Node:
        return codes.get(source) or batcher.value(source).code

    arguments, keywords = fx.node.map_arg(node.args, batched), fx.node.map_arg(node.kwargs, batched)
    return batcher.result(node, batcher.code.like(node, arguments, keywords), shape)


def select(batcher: Batcher, node: fx.Node) -> Value:
    """`a if test else b`, where both sides may be worked out on every trip."""
    test, *sides = g.nodes_in(node.args)
    if not info(test).axes:
        return _by_option(batcher, node)
    for holds, side in zip((True, False), sides, strict=True):
        conditions.require_harmless(batcher, side, Test(test, holds))
    facts = [batcher.fact(side) for side in sides]
    if (
        batcher.demands[node].dtype_matters
        and not batcher.fact(node).is_number
        and (facts[0].is_number != facts[1].is_number)
    ):
        raise Refusal(f"{shown(node)} is a number on some trips and a tensor on others")
    tensors = [fact.shape for fact in facts if fact.is_tensor]
    if (
        batcher.demands[node].rank_matters
        and len({*tensors, *(f.shape for f in facts if tensors)}) > 1
    ):
        raise Refusal(f"the two sides of {shown(node)} may differ in shape")
    mask, *values = gather_operands(batcher, node, [test, *sides])
    if batcher.fact(node).is_number:
        values = _as_numbers(batcher, node, mask, values)
    else:
        values = promoted(batcher, node, sides, values)
    values, shape = broadcast(batcher, node, [mask, *values])
    return batcher.result(
        node, batcher.code.function("torch.where", *(v.code for v in values)), shape
    )


def _as_numbers(batcher: Batcher, node: fx.Node, mask: Value, values: list[Value]) -> list[Value]:
    if not batcher.fact(node).kind & Kind.FLOAT:
        return values
    if any(value.axes for value in values):
        return [numbers.cast(batcher, value, Kind.FLOAT) for value in values]
    double = batcher.code.constant("torch.float64")
    first = batcher.code.method("new_full", mask.code, (), values[0].code, dtype=double)
    return [values[0].with_code(first), values[1]]


def _by_option(batcher: Batcher, node: fx.Node) -> Value:
    test, first, second = (batcher.operand(source) for source in g.nodes_in(node.args))
    alike = first.rank == second.rank and (
        first.rank is not None or first.fact.shape == second.fact.shape
    )
    held = first.fact.is_tensor == second.fact.is_tensor and numbers.is_double(
        first
    ) == numbers.is_double(second)
    if (
        set(first.axes) != set(second.axes)
        or not alike
        or not held
        or first.padded
        or second.padded
    ):
        raise Refusal(f"the two sides of {shown(node)} differ in shape")
    with batcher.at(g.operand(node, 2)):
        second = (
            batcher.places.moved(aligned(batcher.code, second, first.layout), first.device)
            if node not in batcher.observed
            else aligned(batcher.code, second, first.layout)
        )
    chosen = batcher.code.like(node, [test.code, first.code, second.code], {})
    same = node not in batcher.observed or batcher.places.name(first.device) == batcher.places.name(
        second.device
    )
    return replace(
        batcher.result(node, chosen, first),
        device=first.device if same else batcher.record.symbols.new("v"),
    )


RULES: dict[str, BatchRule] = {
    **dict.fromkeys((*families.UNARY, *KEEP_SHAPE), unary),
    **dict.fromkeys(families.BROADCASTING, broadcasting),
    g.SELECT: select,
}
