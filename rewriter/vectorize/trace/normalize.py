"""Turns every kind of loop header into an axis, and the loop's variables into values on it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.analysis.facts.sizes import ONE, ZERO, Size, combine
from rewriter.vectorize import graph as g
from rewriter.vectorize.dependences import extreme
from rewriter.vectorize.graph import Axis, Style, Test, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.screen import QUERIES
from rewriter.vectorize.site import Operand
from rewriter.vectorize.trace import carried
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.references import WHOLE_DIM

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator

_UNCOUNTED = "the number of trips is not known before the loop starts"


@dataclass(frozen=True)
class Trips:
    """Something to iterate over. `at` gives its item at a position, which varies along an axis."""

    count: Size
    at: Callable[[Axis, Size], Any]
    start: Size = ZERO
    step: Size = ONE
    stop: Size | None = None
    backwards: bool = False
    # Where the bounds vary, the axis covers them all, and these tests pick the real trips.
    limits: tuple[tuple[str, fx.Node], ...] = ()


Level = tuple[ast.expr, Trips]  # With the target that takes its items.


def enter(record: Recorder, trips: Trips, name: str) -> Any:
    """Open an axis, and give the loop's item on it."""
    axis = record.open_axis(name, trips.count)
    axis.start, axis.step, axis.stop = trips.start, trips.step, trips.stop
    axis.backwards = trips.backwards
    counter = Size.of(axis.symbol)
    item = trips.at(axis, trips.count - 1 - counter if trips.backwards else counter)
    record.path += tuple(Test(record.operator(test, item, bound)) for test, bound in trips.limits)
    return item


def levels(tracer: Evaluator, target: ast.expr, iterable: ast.expr) -> list[Level]:
    """What one `for` opens: a nest for `itertools.product`, and else a single level."""
    match target, iterable:
        case ast.Tuple(elts=parts), ast.Call(function, factors, keywords=[]) if (
            tracer.module.qualified(function) == "itertools.product" and len(parts) == len(factors)
        ):
            tracer.site.note_import(ast.unparse(function), "itertools.product")
            return list(zip(parts, [_plain(tracer, factor) for factor in factors], strict=True))
    return [(target, trips_of(tracer, iterable))]


def trips_of(tracer: Evaluator, iterable: ast.expr) -> Trips:
    if isinstance(iterable, ast.Call):
        name, arguments = tracer.module.qualified(iterable.func), iterable.args
        keywords = {keyword.arg: keyword.value for keyword in iterable.keywords}
        if name == "builtins.range" and arguments:
            return _counted(tracer.record, [tracer.node(argument) for argument in arguments])
        if name == "builtins.reversed" and len(arguments) == 1:
            return _reversed(_plain(tracer, arguments[0]))
        if name == "builtins.enumerate" and arguments:
            start = next(iter([*arguments[1:], *keywords.values()]), None)
            return _enumerated(tracer, _plain(tracer, arguments[0]), start)
        if name == "builtins.zip" and arguments and keywords.keys() <= {"strict"}:
            return _zipped(tracer, [_plain(tracer, argument) for argument in arguments])
        if name == "torch.unbind" and arguments:
            tracer.site.note_import(ast.unparse(iterable.func), name)
            return _unbound(tracer, arguments[0], [*arguments[1:], *keywords.values()])
        if isinstance(iterable.func, ast.Attribute) and iterable.func.attr == "unbind":
            return _unbound(tracer, iterable.func.value, [*arguments, *keywords.values()])
    return _rows(tracer, iterable)


def _plain(tracer: Evaluator, iterable: ast.expr) -> Trips:
    trips = trips_of(tracer, iterable)
    if trips.limits:
        raise Refusal(f"the length of {quote(iterable)} changes from trip to trip", iterable)
    return trips


def _reversed(inner: Trips) -> Trips:
    def at(axis: Axis, position: Size) -> Any:
        return inner.at(axis, inner.count - 1 - position)

    return replace(inner, at=at, backwards=not inner.backwards)


def _enumerated(tracer: Evaluator, inner: Trips, start: ast.expr | None) -> Trips:
    offset = _bound(tracer.record, tracer.node(start)) if start else ZERO
    if offset is None or g.varies(offset):
        raise Refusal("the start of `enumerate` changes from trip to trip", start)

    def at(axis: Axis, position: Size) -> Any:
        return tracer.record.counter(axis, offset + position), inner.at(axis, position)

    return replace(inner, at=at)


def _zipped(tracer: Evaluator, parts: list[Trips]) -> Trips:
    site = tracer.site
    # One spelling for each length that the facts can tell apart.
    counts = list({site.meaning(part.count): part.count for part in reversed(parts)}.values())[::-1]
    count = counts[0]
    if len(counts) > 1:
        site.spell("builtins.min")  # Refuses if the name means something else here.
        count = site.define(combine("min", counts), "count", "shortest")
    return Trips(count, lambda axis, position: tuple(part.at(axis, position) for part in parts))


def _rows(tracer: Evaluator, iterable: ast.expr) -> Trips:
    record, rows = tracer.record, tracer.value(iterable)
    node = tracer.references.resolve(rows)
    if not isinstance(node, fx.Node):
        raise Refusal(f"{quote(iterable)} is not a tensor or a range", iterable)
    tracer.references.require_indexable(node)
    if not record.path:  # Under a test, the loop may never get here.
        record.symbols.learn_rank(record.fact(node).shape, 1, exact=False)
    known = record.fact(node).shape.size(0)
    if info(node).axes:
        count = record.spell_size(known)
    else:
        length = Fact.integer(known or record.symbols.size())
        count = record.size(record.builtin("len", node, length))
    if count is None:
        raise Refusal(f"the length of {quote(iterable)} is not known before the loop", iterable)

    def at(axis: Axis, position: Size) -> Any:
        return tracer.references.subscript(rows, (record.counter(axis, position),))

    return Trips(count, at)


def _unbound(tracer: Evaluator, syntax: ast.expr, dims: list[ast.expr]) -> Trips:
    """The trips of `x.unbind(dim)`."""
    record, tensor = tracer.record, tracer.node(syntax)
    record.require_tensor(tensor, shown=True)
    dim = record.fact(tracer.node(dims[0])).whole_constant if dims else 0
    if dim == 0:
        return _rows(tracer, syntax)
    if dim is None or dim < -1 or tensor.op != "placeholder":
        raise Refusal(f"{quote(syntax)} is taken apart in a way that is not handled", syntax)
    skipped = (...,) if dim == -1 else (WHOLE_DIM,) * dim

    def at(axis: Axis, position: Size) -> Any:
        return tracer.references.subscript(tensor, (*skipped, record.counter(axis, position)))

    return Trips(record.dim_size(tensor, dim), at)


def _counted(record: Recorder, bounds: list[fx.Node]) -> Trips:
    """The trips of `range(*bounds)`."""
    nodes = [record.literal(0), *bounds] if len(bounds) == 1 else bounds
    start, stop, step = (*(_bound(record, node) for node in nodes), ONE)[:3]
    if step is None or g.varies(step) or step == ZERO:
        raise record.refuse("the step of the range changes from trip to trip")
    limits = []
    if start is None or g.varies(start):
        limits.append(("ge", nodes[0]))
        start = extreme(record, start, largest=False) if start and step == ONE else None
    if stop is None or g.varies(stop):
        limits.append(("lt", nodes[1]))
        stop = (stop and extreme(record, stop, largest=True)) or _largest(record, nodes[1])
    if not limits and _is_long(stop):
        stop = _named(record, stop)
    falling = step.constant is not None and step.constant < 0
    if start is None or (limits and falling):
        raise record.refuse("the range starts at a place that changes from trip to trip")
    if falling:
        return _falling(record, start, stop, step)
    return replace(_rising(record, start, stop, step), limits=tuple(limits))


def _rising(record: Recorder, start: Size, stop: Size, step: Size) -> Trips:
    if not record.site.proves(step):
        _require_rising(record, stop - start, step)
    record.site.bounds.append(record.site.meaning(step) - 1)
    return _progression(record, (stop - start + step - 1) // step, start, stop, step)


def _falling(record: Recorder, start: Size, stop: Size, step: Size) -> Trips:
    """The same values as a rising range, from the last to the first."""
    count = (start - stop - step - 1) // -step
    lowest = start + step * (count - 1)
    return _reversed(_progression(record, count, lowest, start + 1, -step))


def _progression(record: Recorder, count: Size, start: Size, stop: Size, step: Size) -> Trips:
    def at(axis: Axis, position: Size) -> fx.Node:
        return record.counter(axis, start + step * position)

    return Trips(count, at, start, step, stop)


def _require_rising(record: Recorder, length: Size, step: Size) -> None:
    """A step of unknown sign is harmless if a negative one would give no trips, or an error."""
    site = record.site
    linear = length.split(str(step)) if step.is_primary else None
    # In `range(0, n - size + 1, size)` a negative size only moves the stop further up.
    if linear and site.proves(-linear[0]) and site.proves(linear[1]):
        site.needs_positive.append(step)
    else:
        site.require(step - 1, f"{step} > 0", record.syntax)


def _is_long(size: Size) -> bool:
    return not size.is_primary and any(not isinstance(atom, str) for atom in size.atoms())


def _named(record: Recorder, bound: Size) -> Size:
    return record.site.define(bound, "count", "inner_count")


def _bound(record: Recorder, node: fx.Node) -> Size | None:
    """An argument of `range`. None if it varies in a way that a `Size` cannot say."""
    if info(node).axes:
        return record.size(node)
    if not record.fact(node).within(WHOLE):
        # `range` takes nothing but ints and tensors of one int, so no check is needed.
        node = record.as_int(node, checked=False)
    size = record.size(node)
    if size is None:
        raise record.refuse(f"{g.shown(node)} is not known before the loop")
    sources = list(g.upstream(node))
    if any(_may_lack_a_second_size(record.operand(source)) for source in sources):
        record.site.needs_trips.update(record.loops)
    # The loop works a bound out once, before anything that it reads can change.
    is_result = any(info(source).spelling in record.site.results for source in sources)
    return _named(record, size) if is_result or _reads_elements(record, node) else size


def _may_lack_a_second_size(found: Operand | None) -> bool:
    """An empty vector may stand for a table with no rows."""
    if found is None or not found.kind & Kind.SHAPED:
        return False
    shape = found.declared.shape
    return shape.rank is None and len(shape.dims) < 2


def _reads_elements(record: Recorder, bound: fx.Node) -> bool:
    """Whether a bound depends on what a tensor holds, and not just on its shape."""
    sources = set(g.upstream(bound))
    return any(
        user in sources and g.operation(user) not in (*QUERIES, "python.len")
        for source in sources
        if record.fact(source).is_tensor
        for user in source.users
    )


def _largest(record: Recorder, bound: fx.Node) -> Size:
    """A name for the largest value of a bound that comes from the data."""
    site = record.site
    if record.path:
        raise record.refuse("a range under a condition ends at a place that the data decides")
    site.needs_trips.update(record.loops)  # `max` of nothing raises.
    value = record.symbols.size()
    fact = Fact.integer(value)
    largest = record.across(g.LARGEST, bound, record.loops, fact)
    binding = record.add(g.ASSIGN, Style.STATEMENT, "=", fact, [largest])
    name = info(binding).name = site.new_name("longest", "longest_run")
    site.meanings[name] = value
    return Size.of(name)


def counting_while(tracer: Evaluator, loop: ast.While) -> tuple[str, Trips]:
    """`while i < n: ...; i += k`, whose last statement is left out of the body."""
    record = tracer.record
    match loop.test, loop.body[-1]:
        case (
            ast.Compare(ast.Name(name), [ast.Lt() | ast.LtE() as test], [limit]),
            ast.AugAssign(ast.Name(stepped), ast.Add(), ast.Constant(int(step))),
        ) if name == stepped and step > 0 and _leaves_count_alone(loop.body[:-1], name, limit):
            start = tracer.variables.get(name)
        case _:
            raise Refusal(_UNCOUNTED, loop)
    if not isinstance(start, fx.Node):
        raise Refusal(_UNCOUNTED, loop)
    stop = tracer.node(limit)
    if not record.fact(start).kind == record.fact(stop).kind == Kind.INT:
        raise Refusal(_UNCOUNTED, loop)
    if _reads_elements(record, stop):  # The test reads them anew, after each trip's stores.
        raise Refusal(_UNCOUNTED, loop)
    if isinstance(test, ast.LtE):
        stop = record.operator("add", stop, 1)
    return name, _counted(record, [start, stop, record.literal(step)])


def _leaves_count_alone(body: list[ast.stmt], counter: str, limit: ast.expr) -> bool:
    """Whether every trip gets to the step, with the counter and the limit as it found them."""
    if any(isinstance(node, ast.Continue) for part in body for node in ast.walk(part)):
        return False
    changed = {name.id for name in carried.names_in(*body) if isinstance(name.ctx, ast.Store)}
    read = carried.mentioned(limit)
    return counter not in changed | read and not read & changed
