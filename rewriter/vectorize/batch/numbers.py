"""Python's numbers that change from trip to trip. Floats are doubles, as they are in Python."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.sizes import ONE, ZERO, Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import conditions
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.broadcast import broadcast, gather_operands
from rewriter.vectorize.batch.layout import Value
from rewriter.vectorize.graph import Axis, Style, Test, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.screen import MATH
from rewriter.vectorize.trace.recorder import owns_memory

_SPELLINGS = {"python.and": "bitwise_and", "python.or": "bitwise_or", "python.not": "invert"}


def bounds(axis: Axis, slope: Size, first: Size) -> tuple[Size, Size, Size]:
    """The start, stop and step of the values `slope * counter + first`."""
    multiple = slope.divided_by(axis.step)
    if axis.stop is not None and multiple and multiple != ZERO and (multiple.constant or 0) > 0:
        span = multiple * (axis.stop - axis.start)
        if span != slope * axis.count:
            return first, first + span, slope
    stop = first + slope * axis.count
    # Any stop up to a step short of this one gives the same values, so take the tidiest.
    tidier = 0 < stop.offset < (slope.constant or 0)
    return first, stop - stop.offset if tidier else stop, slope


def counter(batcher: Batcher, node: fx.Node) -> Value:
    (axis,), size = info(node).axes, info(node).size
    parts = size.split(axis.symbol) if size else None
    assert parts is not None
    start, stop, step = bounds(axis, *parts)
    if (stop - start).constant is None and (parts[0] * axis.count + start - stop).offset > 0:
        stop = (
            start + step * axis.count
        )  # `arange`, unlike a slice, refuses a stop below its start.
    arguments = [start, stop, step] if step != ONE else [start, stop] if start != ZERO else [stop]
    code = batcher.code.function("torch.arange", *arguments, **batcher.places.keyword(batcher.near))
    info(code).hint = info(code).hint or info(node).hint or f"{axis.name}_index"
    return Value(code, (axis,), batcher.fact(node), batcher.near)


def is_double(value: Value) -> bool:
    return bool(value.fact.kind & Kind.FLOAT)


def cast(batcher: Batcher, value: Value, kind: Kind) -> Value:
    """A varying number, held as an int or as a float."""
    if not value.axes or (is_double(value) if kind == Kind.FLOAT else value.fact.kind == kind):
        return value
    code = batcher.code.method("double" if kind == Kind.FLOAT else "long", value.code)
    return replace(value, code=code, fact=replace(value.fact, kind=kind))


def single(batcher: Batcher, node: fx.Node) -> Value:
    """A number, or a tensor that Python reads as one, with no dims but its axes."""
    value = batcher.value(node)
    return value if value.rank == 0 else batcher.flattened(value, 0)


def as_number(batcher: Batcher, value: Value, kind: Kind) -> Value:
    """`float`, `int` or `item` of each element, which leaves the gradient behind."""
    if not value.fact.is_tensor:
        return cast(batcher, value, kind)
    code, dtype = value.code, value.fact.dtype
    if kind & Kind.FLOAT:
        code = batcher.code.method("detach", code)
    name = "float64" if kind & Kind.FLOAT else "int64" if kind == Kind.INT else "bool"
    if dtype != name:
        code = batcher.code.method({"float64": "double", "int64": "long"}.get(name, name), code)
    return replace(value, code=code, fact=replace(value.fact, kind=kind))


def _converted(batcher: Batcher, node: fx.Node) -> Value:
    value, kind = single(batcher, g.operand(node)), batcher.fact(node).kind
    if kind == Kind.BOOL and value.fact.is_number:
        return batcher.result(node, batcher.code.operator("ne", value.code, 0), value)
    found = as_number(batcher, value, Kind.FLOAT if kind & Kind.FLOAT else kind)
    source = g.operand(node)
    written = any(
        g.operation(u) == g.STORE and u.args[0] is s for s in g.upstream(source) for u in s.users
    )
    if written and value.fact.is_tensor and not owns_memory(source):  # A number is a copy.
        found = found.with_code(batcher.code.method("clone", found.code))
    return batcher.result(node, found.code, found)


def _math(batcher: Batcher, node: fx.Node) -> Value:
    name, code = g.operation(node).removeprefix(g.PYTHON), batcher.code
    if len(node.args) != 1 + (name in ("pow", "atan2")):
        raise Refusal(f"{shown(node)} is a form of `{name}` that is not handled")
    values = [single(batcher, g.operand(node, k)) for k in range(len(node.args))]
    values = [
        as_number(batcher, v, Kind.FLOAT) if v.axes or v.fact.is_tensor else v for v in values
    ]
    if name == "atan2" and not all(value.axes for value in values):
        raise Refusal(f"{shown(node)} is a form of `{name}` that is not handled")
    device = next(value.device for value in values if value.axes)
    values, shape = broadcast(
        batcher, node, [batcher.places.moved(v, device) if v.axes else v for v in values]
    )
    operands = [value.code for value in values]
    if name == "pow":
        result = code.operator("pow", *operands)
    else:
        result = code.function(f"torch.{'abs' if name == 'fabs' else name}", *operands)
    return batcher.result(
        node, code.method("long", result) if name in ("floor", "ceil") else result, shape
    )


def arithmetic(batcher: Batcher, node: fx.Node) -> Value:
    name, fact, code = g.operation(node), batcher.fact(node), batcher.code
    if name in ("python.and", "python.or"):
        left, right = g.nodes_in(node.args)
        if not (info(left).axes and info(right).axes):
            raise Refusal(f"{shown(node)} mixes an option with a test of each item")
        conditions.require_harmless(batcher, right, Test(left, name == "python.and"))
    values = gather_operands(batcher, node, g.nodes_in(node.args))
    logical = name in _SPELLINGS or (name.startswith("bitwise") and fact.kind == Kind.BOOL)
    if not logical:
        floats = fact.kind & Kind.FLOAT or any(map(is_double, values))
        if not floats:
            values = [cast(batcher, value, Kind.INT) for value in values]
        elif not any(value.axes and is_double(value) for value in values):
            # One double is enough: the other operand is promoted to it.
            first = next(position for position, value in enumerate(values) if value.axes)
            values[first] = cast(batcher, values[first], Kind.FLOAT)
    if name in ("remainder", "floor_divide") and any(
        _is_large_power(batcher, n) for n in g.upstream(node)
    ):
        raise Refusal(f"{shown(node)} needs all the digits of a power")
    values, shape = broadcast(batcher, node, values)
    operands = [value.code for value in values]
    if name == "div" and _decides_a_step(batcher, node):
        # With a plain number on one side, torch multiplies by a reciprocal: `49 / 49` is not 1.
        like = next(value.code for value in values if value.axes)
        operands = [v.code if v.axes else code.method("new_full", like, (), v.code) for v in values]
    if name in _SPELLINGS:
        return batcher.result(node, code.operator(_SPELLINGS[name], *operands), shape)
    if info(node).style == Style.OPERATOR:
        return batcher.result(node, code.like(node, operands, {}), shape)
    if name == "python.abs":
        return batcher.result(node, code.method("abs", operands[0]), shape)
    return batcher.result(node, _extreme(batcher, name == "python.max", values), shape)


def _is_large_power(batcher: Batcher, node: fx.Node) -> bool:
    return g.operation(node) == "pow" and batcher.fact(node).kind == Kind.INT | Kind.FLOAT


def _decides_a_step(batcher: Batcher, node: fx.Node) -> bool:
    """Whether the last digit of a number can change a result by a whole unit."""
    users = [user for user in node.users if batcher.fact(user).is_number]
    steps = {"floor_divide", "remainder"}
    return any(
        g.operation(u) in steps
        or not batcher.fact(u).kind & Kind.FLOAT
        or _decides_a_step(batcher, u)
        for u in users
    )


def _extreme(batcher: Batcher, largest: bool, values: list[Value]) -> fx.Node:
    result, *others = sorted(values, key=lambda value: not value.axes)
    code = result.code
    for other in others:
        if other.axes:
            code = batcher.code.function(
                "torch.maximum" if largest else "torch.minimum", code, other.code
            )
        else:
            code = batcher.code.method("clamp", code, **{"min" if largest else "max": other.code})
    return code


def sample(batcher: Batcher, node: fx.Node) -> Any:
    """A Python number of the type that a varying one has, for `torch.result_type`."""
    kind = batcher.fact(node).kind
    if kind in (Kind.FLOAT, Kind.INT, Kind.BOOL):
        return {Kind.FLOAT: 1.0, Kind.INT: 1, Kind.BOOL: True}[kind]
    if not info(node).axes:
        return batcher.value(node).code
    name, parts = g.operation(node), g.nodes_in(node.args)
    exponent = batcher.record.size(parts[-1]) if name == "pow" else ZERO
    if (
        info(node).style != Style.OPERATOR
        or name == g.SELECT
        or not (exponent and batcher.site.proves(exponent))
    ):
        raise NeedsFacts(f"{shown(node)} may be an int or a float, which decides a dtype")
    unsure = [sample(batcher, part) for part in parts if batcher.fact(part).kind & Kind.FLOAT]
    if name == "pow" and batcher.fact(parts[0]).kind == Kind.INT:
        raise NeedsFacts(f"{shown(node)} may not fit a tensor of ints")
    return unsure[0] if len(set(unsure)) == 1 else batcher.code.operator("add", *unsure)


RULES: dict[str, BatchRule] = {
    g.COUNTER: counter,
    **dict.fromkeys(("item", "python.int", "python.float", "python.bool"), _converted),
    **dict.fromkeys((g.PYTHON + name for name in MATH), _math),
    **dict.fromkeys(
        ("python.abs", "python.min", "python.max", "neg", "invert", *_SPELLINGS), arithmetic
    ),
    **dict.fromkeys(families.BROADCASTING, arithmetic),
}
