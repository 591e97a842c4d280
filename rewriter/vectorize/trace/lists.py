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

_DTYPES_OF_NUMBERS = {Kind.INT: "int64", Kind.FLOAT: "default", Kind.BOOL: "bool"}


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
    info(node).tests = g.varying(tests)
    info(node).path = tuple(test for test in record.path if test not in info(node).tests)
    info(node).axes |= (g.axes_of([test.node for test in tests]) | info(start).axes) - set(over)
    return node


def adds_nothing(start: Fact, operation: str, term: Fact) -> bool:
    """Whether `start + term` is just `term`. A start of `0.0` turns ints into floats."""
    is_zero = start.constant == 0 and operation == "add"
    return is_zero and (start.kind == Kind.INT or term.is_floating)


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
    if adds_nothing(start, update.operation, info(node).fact):
        return node
    result = record.operator(update.operation, total.start, node)
    info(result).fact = replace(info(result).fact, fresh=not aliased)
    return result


def joined(
    record: Recorder, filled: Filled, how: str, dim: Any, keywords: dict[str, Any]
) -> fx.Node:
    """`torch.stack`, `torch.cat`, `torch.tensor` or `sum` of a list."""
    if filled.value is None or not filled.over or filled.depth != len(record.loops):
        raise record.refuse_code("does not join one item from each trip")
    if how == "sum":
        return _sum(record, filled, has_options=dim is not None or bool(keywords))
    if filled.path:
        raise record.refuse("the list gets an item only on some trips")
    if how == "tensor":
        return _tensor(record, filled, keywords)
    position = 0 if dim is None else record.fact(dim).whole_constant
    if not isinstance(filled.value, fx.Node) or position is None or keywords:
        raise record.refuse_code(f"is a form of `{how}` that is not handled")
    return _stacked(record, filled, how, position)


def _sum(record: Recorder, filled: Filled, has_options: bool) -> fx.Node:
    if not isinstance(filled.value, fx.Node) or has_options:
        raise record.refuse_code("is not a plain sum")
    if g.varying(filled.path) != filled.path:
        raise record.refuse("an option decides whether the sum has any items")
    return summed(record, filled.value, filled.over, record.literal(0), filled.path)


def _stacked(record: Recorder, filled: Filled, how: str, dim: int) -> fx.Node:
    record.require_tensor(filled.value, shown=True)
    fact = record.fact(filled.value)
    if not fact.fresh and any(map(_is_summed_in_place, g.upstream(filled.value))):
        raise record.refuse("every item of the list is the same tensor, which `+=` keeps changing")
    if how == "stack" and dim == 0:
        shape = fact.shape.with_dims([_length(record, filled), *fact.shape.dims])
    else:
        rank = fact.shape.rank
        if how == "stack" and rank is not None:
            rank += 1
        shape = record.symbols.shape(rank, least=1)
    made = Fact(Kind.TENSOR, shape, fact.dtype, fact.device, fresh=True, contiguous=True)
    node = record.across(g.STACK_OVER, filled.value, filled.over, made)
    node.kwargs, info(node).spelling = {"dim": dim}, how
    return node


def _is_summed_in_place(node: fx.Node) -> bool:
    return g.operation(node) == g.RUNNING_SUM and not info(node).fact.fresh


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
        raise record.refuse_code("is a form of `tensor` that is not handled")
    fact = record.fact(value)
    dtype = _DTYPES_OF_NUMBERS.get(fact.kind)
    if "dtype" in keywords:
        dtype = record.fact(keywords["dtype"]).dtype
    if dtype is None or not fact.is_number or g.axes_of(keywords):
        raise record.refuse(f"the dtype that {quote(record.syntax)} gives is not known")
    device = record.fact(keywords["device"]).device if "device" in keywords else "default"
    shape = Shape(tuple(_length(record, level) for level in levels))
    device = device or record.symbols.new("v")
    made = Fact(Kind.TENSOR, shape, dtype, device, fresh=True, contiguous=True)
    over = tuple(level.over[0] for level in levels)
    # An empty list gives a vector of floats, whatever it would have held.
    keeps_dtype_if_empty = dtype == "default" or "dtype" in keywords
    record.site.needs_trips.update(over[:-1] if keeps_dtype_if_empty else over)
    node = record.across(g.STACK_OVER, value, over, made)
    node.kwargs, info(node).spelling = keywords, "tensor"
    return node
