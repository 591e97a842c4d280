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
from rewriter.vectorize.batch.code import is_stored_to
from rewriter.vectorize.batch.layout import Value
from rewriter.vectorize.graph import Axis, Style, Test, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.screen import MATH
from rewriter.vectorize.trace.recorder import owns_memory

_LOGICAL = {"python.and": "bitwise_and", "python.or": "bitwise_or", "python.not": "invert"}
_DIVISIONS = ("floor_divide", "remainder")
_SAMPLES = {Kind.FLOAT: 1.0, Kind.INT: 1, Kind.BOOL: True}
_CASTS = {"float64": "double", "int64": "long", "bool": "bool"}


def bounds(axis: Axis, slope: Size, first: Size) -> tuple[Size, Size, Size]:
    """The start, stop and step of the values `slope * counter + first`."""
    multiple = slope.divided_by(axis.step)
    if axis.stop is not None and multiple and (multiple.constant or 0) > 0:
        span = multiple * (axis.stop - axis.start)  # The user's stop reads better than a count.
        if span != slope * axis.count:
            return first, first + span, slope
    stop = first + slope * axis.count
    # Any stop up to a step short of this one gives the same values, so take the tidiest.
    if 0 < stop.offset < (slope.constant or 0):
        stop -= stop.offset
    return first, stop, slope


def counter(batcher: Batcher, node: fx.Node) -> Value:
    (axis,), size = info(node).axes, info(node).size
    parts = size.split(axis.symbol) if size else None
    assert parts is not None
    start, stop, step = bounds(axis, *parts)
    full_stop = start + step * axis.count
    if (stop - start).constant is None and (full_stop - stop).offset > 0:
        stop = full_stop  # `arange`, unlike a slice, refuses a stop below its start.
    arguments = [start, stop, step]
    if step == ONE:
        arguments = [stop] if start == ZERO else [start, stop]
    code = batcher.code.function("torch.arange", *arguments, **batcher.places.keyword(batcher.near))
    info(code).hint = info(code).hint or info(node).hint or f"{axis.name}_index"
    return Value(code, (axis,), batcher.fact(node), batcher.near)


def is_double(value: Value) -> bool:
    return bool(value.fact.kind & Kind.FLOAT)


def may_be_int_or_float(value: Value) -> bool:
    """Such numbers are held as doubles, which cannot be added in place to a tensor of ints."""
    return value.fact.is_number and is_double(value) and value.fact.kind != Kind.FLOAT


def held_dtype(kind: Kind) -> str:
    """That of the tensor that holds varying numbers of a type."""
    return {Kind.INT: "int64", Kind.BOOL: "bool"}.get(kind, "float64")


def cast(batcher: Batcher, value: Value, kind: Kind) -> Value:
    """A varying number, held as an int or as a float."""
    held_so = is_double(value) if kind == Kind.FLOAT else value.fact.kind == kind
    if held_so or not value.axes:
        return value
    code = batcher.code.method("double" if kind == Kind.FLOAT else "long", value.code)
    return replace(value, code=code, fact=replace(value.fact, kind=kind))


def _single(batcher: Batcher, node: fx.Node) -> Value:
    """A number, or a tensor that Python reads as one, with no dims but its axes."""
    value = batcher.value(node)
    return value if value.rank == 0 else batcher.flattened(value, 0)


def _as_number(batcher: Batcher, value: Value, kind: Kind) -> Value:
    """`float`, `int` or `item` of each element, which leaves the gradient behind."""
    if not value.fact.is_tensor:
        return cast(batcher, value, kind)
    code, dtype = value.code, held_dtype(kind)
    if kind == Kind.FLOAT:
        code = batcher.code.method("detach", code)
    if value.fact.dtype != dtype:
        code = batcher.code.method(_CASTS[dtype], code)
    return replace(value, code=code, fact=replace(value.fact, kind=kind))


def _converted(batcher: Batcher, node: fx.Node) -> Value:
    source, kind = g.operand(node), batcher.fact(node).kind
    value = _single(batcher, source)
    if kind == Kind.BOOL and value.fact.is_number:
        return batcher.result(node, batcher.code.operator("ne", value.code, 0), value)
    found = _as_number(batcher, value, Kind.FLOAT if kind & Kind.FLOAT else kind)
    may_be_view = value.fact.is_tensor and not owns_memory(source)
    if may_be_view and any(map(is_stored_to, g.upstream(source))):  # A number is a copy.
        return batcher.result(node, batcher.code.method("clone", found.code), found)
    return batcher.result(node, found.code, found)


def _math(batcher: Batcher, node: fx.Node) -> Value:
    name, code = g.operation(node).removeprefix(g.PYTHON), batcher.code
    unhandled = Refusal(f"{shown(node)} is a form of `{name}` that is not handled")
    arity = 2 if name in ("pow", "atan2") else 1
    if len(node.args) != arity:
        raise unhandled
    values = [_single(batcher, g.operand(node, position)) for position in range(arity)]
    values = [_as_number(batcher, value, Kind.FLOAT) for value in values]
    if name == "atan2" and not all(value.axes for value in values):  # torch's takes no numbers.
        raise unhandled
    device = next(value.device for value in values if value.axes)
    values = [batcher.places.moved(value, device) if value.axes else value for value in values]
    values, shape = broadcast(batcher, node, values)
    operands = [value.code for value in values]
    if name == "pow":
        result = code.operator("pow", *operands)
    else:
        result = code.function("torch.abs" if name == "fabs" else f"torch.{name}", *operands)
    if name in ("floor", "ceil"):
        result = code.method("long", result)
    return batcher.result(node, result, shape)


def arithmetic(batcher: Batcher, node: fx.Node) -> Value:
    name = g.operation(node)
    if name in ("python.and", "python.or"):
        _require_no_short_circuit(batcher, node)
    values = gather_operands(batcher, node, g.nodes_in(node.args))
    on_bools = name.startswith("bitwise") and batcher.fact(node).kind == Kind.BOOL
    if name not in _LOGICAL and not on_bools:
        values = _in_python_types(batcher, node, values)
    if name in _DIVISIONS and any(_is_large_power(batcher, n) for n in g.upstream(node)):
        raise Refusal(f"{shown(node)} needs all the digits of a power")
    values, shape = broadcast(batcher, node, values)
    return batcher.result(node, _applied(batcher, node, values), shape)


def _require_no_short_circuit(batcher: Batcher, node: fx.Node) -> None:
    """`&` and `|` work out their right side on all trips."""
    left, right = g.nodes_in(node.args)
    if not (info(left).axes and info(right).axes):
        raise Refusal(f"{shown(node)} mixes an option with a test of each item")
    conditions.require_harmless(batcher, right, Test(left, g.operation(node) == "python.and"))


def _in_python_types(batcher: Batcher, node: fx.Node, values: list[Value]) -> list[Value]:
    """The operands, such that torch works in int64 or in doubles."""
    if not (batcher.fact(node).kind & Kind.FLOAT or any(map(is_double, values))):
        return [cast(batcher, value, Kind.INT) for value in values]
    if any(value.axes and is_double(value) for value in values):
        return values
    # One double is enough: the other operand is promoted to it.
    first = next(position for position, value in enumerate(values) if value.axes)
    return [*values[:first], cast(batcher, values[first], Kind.FLOAT), *values[first + 1 :]]


def _applied(batcher: Batcher, node: fx.Node, values: list[Value]) -> fx.Node:
    name, code = g.operation(node), batcher.code
    operands = [value.code for value in values]
    if name == "div" and _decides_a_step(batcher, node):
        # With a plain number on one side, torch multiplies by a reciprocal: `49 / 49` is not 1.
        like = next(value.code for value in values if value.axes)
        operands = [v.code if v.axes else code.method("new_full", like, (), v.code) for v in values]
    if name in _LOGICAL:
        return code.operator(_LOGICAL[name], *operands)
    if info(node).style == Style.OPERATOR:
        return code.like(node, operands, {})
    if name == "python.abs":
        return code.method("abs", operands[0])
    return _extreme(batcher, values, largest=name == "python.max")


def _is_large_power(batcher: Batcher, node: fx.Node) -> bool:
    return g.operation(node) == "pow" and batcher.fact(node).kind == Kind.INT | Kind.FLOAT


def _decides_a_step(batcher: Batcher, node: fx.Node) -> bool:
    """Whether the last digit of a number can change a result by a whole unit."""
    for user in node.users:
        name, fact = g.operation(user), batcher.fact(user)
        if name == g.STORE:  # A tensor of ints truncates what goes into it.
            decides = info(user).spelling == "=" and not batcher.fact(user.args[0]).is_floating
        elif name == g.STACK_OVER:
            decides = not fact.is_floating
        else:
            rounds = name in _DIVISIONS or not fact.kind & Kind.FLOAT
            decides = fact.is_number and (rounds or _decides_a_step(batcher, user))
        if decides:
            return True
    return False


def _extreme(batcher: Batcher, values: list[Value], largest: bool) -> fx.Node:
    function, bound = ("torch.maximum", "min") if largest else ("torch.minimum", "max")
    result, *others = (value.code for value in values if value.axes)
    for other in others:
        result = batcher.code.function(function, result, other)
    for number in (value.code for value in values if not value.axes):
        result = batcher.code.method("clamp", result, **{bound: number})
    return result


def sample(batcher: Batcher, node: fx.Node) -> Any:
    """A Python number of the type that a varying one has, for `torch.result_type`."""
    kind = batcher.fact(node).kind
    if kind in _SAMPLES:
        return _SAMPLES[kind]
    if not info(node).axes:
        return batcher.value(node).code
    name, parts = g.operation(node), g.nodes_in(node.args)
    exponent = batcher.record.size(parts[-1]) if name == "pow" else ZERO
    is_arithmetic = info(node).style == Style.OPERATOR and name != g.SELECT
    # Then the types of the operands decide, unless a negative exponent makes a float of ints.
    if not (is_arithmetic and exponent and batcher.site.proves(exponent)):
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
        ("python.abs", "python.min", "python.max", "neg", "invert", *_LOGICAL), arithmetic
    ),
    **dict.fromkeys(families.BROADCASTING, arithmetic),
}
