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
from rewriter.vectorize.batch.promotion import dtype_source, may_widen, promoted
from rewriter.vectorize.demands import KEEP_SHAPE
from rewriter.vectorize.graph import Style, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal

_OPTIONS = Kind.NONE | Kind.OTHER | Kind.DTYPE | Kind.DEVICE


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
    varies = isinstance(argument, fx.Node) and info(argument).axes
    if not varies or g.operation(node) not in ("to", "type_as"):
        return batcher.fixed(argument)
    value = batcher.value(argument)
    plain = dtype_source(batcher, argument, value)
    same_place = any(
        batcher.value(source).code is plain and batcher.fact(source).device == value.fact.device
        for source in g.upstream(argument)
        if source.op == "placeholder"
    )
    if same_place:
        return plain
    if may_widen(batcher.record, argument):
        raise NeedsFacts(f"the dtype of {shown(argument)} is not known")
    return value.code


def broadcasting(batcher: Batcher, node: fx.Node) -> Value:
    _require_plain_arguments(node)
    sources = [n for n in node.all_input_nodes if not batcher.fact(n).within(_OPTIONS)]
    operands = dict(zip(sources, gather_operands(batcher, node, sources), strict=True))
    data = [source for source in sources if source not in _masks(node)]
    _require_known_dtype(batcher, node, [operands[source] for source in data])
    cast = promoted(batcher, node, data, [operands[source] for source in data])
    operands.update(zip(data, cast, strict=True))
    values = list(operands.values())
    if g.operation(node).startswith(("clamp", "clip")):
        _require_like_bounds(node, values[1:])
    values, shape = broadcast(batcher, node, values)
    codes = dict(zip(sources, (value.code for value in values), strict=True))

    def batched(source: fx.Node) -> fx.Node:
        return codes.get(source) or batcher.value(source).code

    arguments, keywords = fx.node.map_arg(node.args, batched), fx.node.map_arg(node.kwargs, batched)
    return batcher.result(node, batcher.code.like(node, arguments, keywords), shape)


def _require_plain_arguments(node: fx.Node) -> None:
    # torch takes these only as numbers, never as tensors of them.
    numbers_only = [node.kwargs.get("alpha"), node.kwargs.get("value")]
    if g.operation(node) == "masked_fill":
        numbers_only += node.args[2:]
    containers = [a for a in (*node.args, *node.kwargs.values()) if not isinstance(a, fx.Node)]
    if g.axes_of(numbers_only) or g.nodes_in(containers):
        raise Refusal(f"an argument of {shown(node)} changes from trip to trip")


def _require_known_dtype(batcher: Batcher, node: fx.Node, data: list[Value]) -> None:
    """Refuse the operands that `promoted` has no tensor or no rule to cast by."""
    only_numbers = all(value.fact.is_number for value in data)
    doubles = only_numbers and any(value.axes and numbers.is_double(value) for value in data)
    # `lerp` promotes single elements, but insists on one dtype for tensors with dims.
    singles = {v.fact.dtype for v in data if v.fact.is_tensor and v.axes and v.rank == 0}
    mixed = g.operation(node) == "lerp" and len(singles) > 1 and not data[0].has_dims
    if mixed or (doubles and batcher.demands[node].dtype_matters):
        raise Refusal(f"the dtype of {shown(node)} would change in a batch")


def _masks(node: fx.Node) -> tuple[Any, ...]:
    """The operands that take no part in promotion."""
    name = g.operation(node)
    if name == "where" and info(node).style == Style.FUNCTION:
        return node.args[:1]
    return node.args[1:2] if name in ("where", "masked_fill") else ()


def _require_like_bounds(node: fx.Node, bounds: list[Value]) -> None:
    """`clamp` takes two numbers or two tensors, but not one of each."""
    if len({bool(bound.axes) or bound.fact.is_tensor for bound in bounds}) > 1:
        raise Refusal(f"{shown(node)} has one bound that varies and one that does not")


def select(batcher: Batcher, node: fx.Node) -> Value:
    """`a if test else b`, where both sides may be worked out on every trip."""
    test, *sides = g.nodes_in(node.args)
    if not info(test).axes:
        return _by_option(batcher, node)
    for side, condition in conditions.branches(node):
        conditions.require_harmless(batcher, side, condition)
    _require_like_sides(batcher, node)
    mask, *values = gather_operands(batcher, node, [test, *sides])
    if batcher.fact(node).is_number:
        values = _as_numbers(batcher, node, mask, values)
    else:
        values = promoted(batcher, node, sides, _in_stored_dtype(batcher, node, values))
    values, shape = broadcast(batcher, node, [mask, *values])
    chosen = batcher.code.function("torch.where", *(value.code for value in values))
    return batcher.result(node, chosen, shape)


def _require_like_sides(batcher: Batcher, node: fx.Node) -> None:
    """`where` gives all trips one dtype and shape, which later code must not be able to tell."""
    demand = batcher.demands[node]
    first, second = (batcher.fact(side) for side in node.args[1:])
    mixed = first.is_number != second.is_number and not batcher.fact(node).is_number
    if demand.dtype_matters and mixed:
        raise Refusal(f"{shown(node)} is a number on some trips and a tensor on others")
    if (
        demand.rank_matters
        and (first.is_tensor or second.is_tensor)
        and first.shape != second.shape
    ):
        raise Refusal(f"the two sides of {shown(node)} may differ in shape")


def _in_stored_dtype(batcher: Batcher, node: fx.Node, sides: list[Value]) -> list[Value]:
    """`where` gives a number the dtype of the other side, which may be too narrow to hold it."""
    if [(g.operation(user), info(user).spelling) for user in node.users] != [(g.STORE, "=")]:
        return sides
    (store,) = node.users
    target = batcher.value(g.operand(store))
    at_risk = any(side.fact.is_number and side.fact.constant not in (0, 1) for side in sides)
    if not at_risk or not target.fact.is_floating or store.args[2] is not node:
        return sides

    def widened(side: Value) -> Value:
        if not side.fact.is_tensor or side.fact.dtype == target.fact.dtype:
            return side
        code = batcher.code.method("to", side.code, batcher.code.dtype(target.code))
        return replace(side, code=code, fact=replace(side.fact, dtype=target.fact.dtype))

    return [widened(side) for side in sides]


def _as_numbers(batcher: Batcher, node: fx.Node, mask: Value, values: list[Value]) -> list[Value]:
    """The sides, such that `where` gives doubles and not the default dtype."""
    if not batcher.fact(node).kind & Kind.FLOAT:
        return values
    if any(value.axes for value in values):
        return [numbers.cast(batcher, value, Kind.FLOAT) for value in values]
    double = batcher.code.constant("torch.float64")
    first = batcher.code.method("new_full", mask.code, (), values[0].code, dtype=double)
    return [values[0].with_code(first), values[1]]


def _by_option(batcher: Batcher, node: fx.Node) -> Value:
    """A test that is the same on all trips stays a conditional expression."""
    places = batcher.places
    test, first, second = (batcher.operand(source) for source in g.nodes_in(node.args))
    if not _are_held_alike(first, second):
        raise Refusal(f"the two sides of {shown(node)} differ in shape")
    with batcher.at(g.operand(node, 2)):
        second = aligned(batcher.code, second, first.layout)
        if node not in batcher.observed:
            second = places.moved(second, first.device)
    chosen = batcher.code.like(node, [test.code, first.code, second.code], {})
    result = batcher.result(node, chosen, first)
    if places.same(first.device, second.device):
        return result
    return replace(result, device=batcher.record.symbols.new("v"))


def _are_held_alike(first: Value, second: Value) -> bool:
    """Whether the same code can go on with either."""
    return (
        set(first.axes) == set(second.axes)
        and first.rank == second.rank
        and (first.rank is not None or first.fact.shape == second.fact.shape)
        and first.fact.is_tensor == second.fact.is_tensor
        and numbers.is_double(first) == numbers.is_double(second)
        and not (first.padded or second.padded)
    )


RULES: dict[str, BatchRule] = {
    **dict.fromkeys((*families.UNARY, *KEEP_SHAPE), unary),
    **dict.fromkeys(families.BROADCASTING, broadcasting),
    g.SELECT: select,
}
