"""Lists and sums that a loop builds up, one item a trip."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind, Shape
from rewriter.analysis.facts.sizes import Size, product
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Axis, Path, info
from rewriter.vectorize.refusal import quote
from rewriter.vectorize.trace.carried import Addition
from rewriter.vectorize.trace.recorder import Recorder


@dataclass(frozen=True)
class Filled:
    """A list that gets `value` on each trip of the axes in `over`, where `path` holds."""

    depth: int  # How many levels were open when it was made.
    value: Any = None
    over: tuple[Axis, ...] = ()
    path: Path = ()


@dataclass
class Total:
    """A variable that the loop only adds to."""

    start: fx.Node
    depth: int
    path: Path  # What held as the loop was entered.
    running: bool = False  # The body also reads it, so each trip needs the sum so far.
    in_place: bool = False
    terms: list[tuple[str, fx.Node]] = field(default_factory=list)  # "add" or "sub", and a sum.


def summed(
    record: Recorder, value: fx.Node, over: tuple[Axis, ...], start: fx.Node, tests: Path = ()
) -> fx.Node:
    """The sum of a value over the trips on which the tests hold.

    It has the dtype that adding one value to `start` gives.
    """
    record.require_number_or_tensor(value)
    fact, first = record.fact(value), record.fact(start)
    if fact.is_number:
        fact = record.symbols.unknown(Kind.INT if fact.kind == Kind.BOOL else fact.kind)
    else:
        dtype = fact.dtype if fact.is_floating and first.is_number else record.symbols.new("d")
        fact = Fact(Kind.TENSOR, fact.shape, dtype, fact.device, fresh=True)
    node = record.across(g.SUM_OVER, value, over, fact)
    node.args = (value, start)
    info(node).tests = tuple(test for test in tests if info(test.node).axes)
    info(node).path = tuple(test for test in record.path if test not in info(node).tests)
    info(node).axes |= (g.axes_of([test.node for test in tests]) | info(start).axes) - set(over)
    return node


def running(record: Recorder, value: fx.Node, total: Total, update: Addition) -> fx.Node:
    """What a total holds just after this trip has added to it."""
    over, start = record.loops[total.depth :], record.fact(total.start)
    # `+=` on a tensor would also change what earlier trips kept of it.
    aliased = update.in_place and not (start.is_number and record.fact(value).is_number)
    if len(over) != 1 or record.path or (aliased and not start.is_number):
        raise record.refuse(f"`{update.name}` needs its value from the previous trip")
    node = summed(record, value, over, total.start)
    node.target = g.RUNNING_SUM
    info(node).axes |= set(over)
    info(node).fact = replace(info(node).fact, fresh=not aliased)
    if (
        start.constant == 0
        and update.operation == "add"
        and (start.kind == Kind.INT or info(node).fact.is_floating)
    ):
        return node
    result = record.operator(update.operation, total.start, node)
    info(result).fact = replace(info(result).fact, fresh=not aliased)
    return result


def joined(
    record: Recorder, filled: Filled, how: str, dim: Any, keywords: dict[str, Any]
) -> fx.Node:
    """`torch.stack`, `torch.cat`, `torch.tensor` or `sum` of a list."""
    if filled.value is None or not filled.over or filled.depth != len(record.loops):
        raise record.refuse(f"{quote(record.syntax)} does not join one item from each trip")
    if how == "sum":
        if not isinstance(filled.value, fx.Node) or dim is not None or keywords:
            raise record.refuse(f"{quote(record.syntax)} is not a plain sum")
        if not all(info(test.node).axes for test in filled.path):
            raise record.refuse("an option decides whether the sum has any items")
        return summed(record, filled.value, filled.over, record.literal(0), filled.path)
    if filled.path:
        raise record.refuse("the list gets an item only on some trips")
    if how == "tensor":
        return _tensor(record, filled, keywords)
    position = 0 if dim is None else record.fact(dim).constant
    if not isinstance(filled.value, fx.Node) or type(position) is not int or keywords:
        raise record.refuse(f"{quote(record.syntax)} is a form of `{how}` that is not handled")
    record.require_tensor(filled.value, shown=True)
    if any(
        g.operation(n) == g.RUNNING_SUM and not info(n).fact.fresh for n in g.upstream(filled.value)
    ):
        if not record.fact(filled.value).fresh:
            raise record.refuse(
                "every item of the list is the same tensor, which `+=` keeps changing"
            )
    fact = record.fact(filled.value)
    shape = fact.shape.with_dims([_length(record, filled), *fact.shape.dims])
    if how == "cat" or position:
        rank = fact.shape.rank
        shape = record.symbols.shape(rank if rank is None else rank + (how == "stack"), least=1)
    made = Fact(Kind.TENSOR, shape, fact.dtype, fact.device, fresh=True, contiguous=True)
    node = record.across(g.STACK_OVER, filled.value, filled.over, made)
    node.kwargs, info(node).spelling = {"dim": position}, how
    return node


def _length(record: Recorder, filled: Filled) -> Size:
    return product(record.site.meaning(axis.count) for axis in filled.over)


def _tensor(record: Recorder, filled: Filled, keywords: dict[str, Any]) -> fx.Node:
    """`torch.tensor` of numbers, or of lists of them."""
    levels = [filled]
    while isinstance(levels[-1].value, Filled):
        levels.append(levels[-1].value)
    value = levels[-1].value
    simple = all(len(level.over) == 1 and not level.path for level in levels)
    if not simple or not isinstance(value, fx.Node) or not keywords.keys() <= {"dtype", "device"}:
        raise record.refuse(f"{quote(record.syntax)} is a form of `tensor` that is not handled")
    fact = record.fact(value)
    dtype = {Kind.INT: "int64", Kind.FLOAT: "default", Kind.BOOL: "bool"}.get(fact.kind)
    if "dtype" in keywords:
        dtype = record.fact(keywords["dtype"]).dtype
    if dtype is None or not fact.is_number or g.axes_of(keywords):
        raise record.refuse(f"the dtype that {quote(record.syntax)} gives is not known")
    device = record.fact(keywords["device"]).device if "device" in keywords else "default"
    shape = Shape(tuple(_length(record, level) for level in levels))
    made = Fact(Kind.TENSOR, shape, dtype, device or record.symbols.new("v"), contiguous=True)
    over = tuple(level.over[0] for level in levels)
    # An empty list gives a vector of floats, whatever it would have held.
    if len(levels) > 1 or (dtype != "default" and "dtype" not in keywords):
        record.site.needs_trips.update(
            over[:-1] if dtype == "default" or "dtype" in keywords else over
        )
    node = record.across(g.STACK_OVER, value, over, replace(made, fresh=True))
    node.kwargs, info(node).spelling = keywords, "tensor"
    return node
