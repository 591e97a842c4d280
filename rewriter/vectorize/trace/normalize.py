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

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator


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


def enter(tracer: Evaluator, trips: Trips, name: str) -> Any:
    """Open an axis, and give the loop's item on it."""
    record = tracer.record
    axis = record.open_axis(name, trips.count)
    axis.start, axis.step, axis.stop = trips.start, trips.step, trips.stop
    axis.backwards = trips.backwards
    counter = Size.of(axis.symbol)
    item = trips.at(axis, trips.count - 1 - counter if trips.backwards else counter)
    record.path += tuple(Test(record.operator(test, item, bound)) for test, bound in trips.limits)
    return item


def trips_of(tracer: Evaluator, iterable: ast.expr) -> Trips:
    if isinstance(iterable, ast.Call):
        name, arguments = tracer.module.qualified(iterable.func), iterable.args
        keywords = {keyword.arg: keyword.value for keyword in iterable.keywords}
        if name == "builtins.range" and arguments:
            return counted(tracer, [tracer.node(argument) for argument in arguments])
        if name == "builtins.reversed" and len(arguments) == 1:
            inner = _plain(tracer, arguments[0])
            return replace(
                inner,
                at=lambda axis, position: inner.at(axis, inner.count - 1 - position),
                backwards=not inner.backwards,
            )
        if name == "builtins.enumerate" and arguments:
            first = [*arguments[1:], *keywords.values()]
            return _enumerated(tracer, _plain(tracer, arguments[0]), first)
        if name == "builtins.zip" and arguments and keywords.keys() <= {"strict"}:
            return _zipped(tracer, [_plain(tracer, argument) for argument in arguments])
    return _rows(tracer, iterable)


def _plain(tracer: Evaluator, iterable: ast.expr) -> Trips:
    trips = trips_of(tracer, iterable)
    if trips.limits:
        raise Refusal(f"the length of {quote(iterable)} changes from trip to trip", iterable)
    return trips


def _enumerated(tracer: Evaluator, inner: Trips, first: list[ast.expr]) -> Trips:
    offset = _bound(tracer, tracer.node(first[0])) if first else ZERO
    if offset is None or _varies(offset):
        raise Refusal("the start of `enumerate` changes from trip to trip", first[0])

    def at(axis: Axis, position: Size) -> Any:
        return tracer.record.counter(axis, offset + position), inner.at(axis, position)

    return replace(inner, at=at)


def _zipped(tracer: Evaluator, parts: list[Trips]) -> Trips:
    site = tracer.site
    counts = list({site.meaning(part.count): part.count for part in reversed(parts)}.values())[::-1]
    count = counts[0]
    if len(counts) > 1:
        site.spell("builtins.min")
        count = site.define(combine("min", counts), "count", "shortest")
    return Trips(count, lambda axis, position: tuple(part.at(axis, position) for part in parts))


def _rows(tracer: Evaluator, iterable: ast.expr) -> Trips:
    record, rows = tracer.record, tracer.value(iterable)
    node = tracer.references.resolve(rows)
    if not isinstance(node, fx.Node):
        raise Refusal(f"{quote(iterable)} is not a tensor or a range", iterable)
    tracer.references.require_indexable(node)
    if not record.path:
        record.symbols.learn_rank(record.fact(node).shape, 1, exact=False)
    known = record.fact(node).shape.size(0)
    count = record.spell_size(known) if info(node).axes else None
    if not info(node).axes:
        length = tracer.site.spell("builtins.len")
        fact = Fact.integer(known or record.symbols.size())
        count = record.size(record.add("python.len", Style.FUNCTION, length, fact, [node]))
    if count is None:
        raise Refusal(f"the length of {quote(iterable)} is not known before the loop", iterable)

    def at(axis: Axis, position: Size) -> Any:
        return tracer.references.subscript(rows, (record.counter(axis, position),))

    return Trips(count, at)


def counted(tracer: Evaluator, bounds: list[fx.Node]) -> Trips:
    """The trips of `range(*bounds)`."""
    record, site = tracer.record, tracer.site
    nodes = [record.literal(0), *bounds] if len(bounds) == 1 else bounds
    start, stop, step = (*(_bound(tracer, node) for node in nodes), ONE)[:3]
    if step is None or _varies(step) or step == ZERO:
        raise record.refuse("the step of the range changes from trip to trip")
    limits = []
    if start is None or _varies(start):
        limits.append(("ge", nodes[0]))
        start = extreme(record, start, largest=False) if start and step == ONE else None
    if stop is None or _varies(stop):
        limits.append(("lt", nodes[1]))
        stop = (stop and extreme(record, stop, largest=True)) or _largest(tracer, nodes[1])
    if not stop.is_primary and not limits and any(not isinstance(a, str) for a in stop.atoms()):
        stop = site.define(stop, "count", "inner_count")
    falling = step.constant is not None and step.constant < 0
    if start is None or (limits and falling):
        raise record.refuse("the range starts at a place that changes from trip to trip")
    if falling:  # The same values, from the last to the first.
        count = (start - stop - step - 1) // -step
        start, stop, step = start + step * (count - 1), start + 1, -step
    else:
        if not site.proves(step):
            _require_rising(tracer, stop - start, step)
        site.bounds.append(site.meaning(step) - 1)
        count = (stop - start + step - 1) // step
    first, stride = start, step

    def at(axis: Axis, position: Size) -> Any:
        place = count - 1 - position if falling else position
        return record.counter(axis, first + stride * place)

    return Trips(count, at, start, step, stop, falling, tuple(limits))


def _require_rising(tracer: Evaluator, length: Size, step: Size) -> None:
    """A step of unknown sign is harmless if a negative one would give no trips, or an error."""
    site = tracer.site
    slope = (length.split(str(step)) or (ONE, length)) if step.is_primary else (ONE, length)
    # In `range(0, n - size + 1, size)` a negative size only moves the stop further up.
    if site.proves(-slope[0]) and site.proves(slope[1]):
        site.needs_positive.append(step)
    else:
        site.require(step - 1, f"{step} > 0", tracer.record.syntax)


def _varies(size: Size) -> bool:
    return any(str(atom).startswith("#") for atom in size.atoms())


def _bound(tracer: Evaluator, node: fx.Node) -> Size | None:
    record = tracer.record
    if not info(node).axes and not record.fact(node).within(WHOLE):
        # `range` takes nothing but ints and tensors of one int.
        for text in record.unknown_operands(node):
            tracer.site.narrow(text, Kind.INT, checked=False)
        spelling = tracer.site.spell("builtins.int")
        node = record.add(
            "python.int", Style.FUNCTION, spelling, record.symbols.unknown(Kind.INT), [node]
        )
    size = record.size(node)
    if size is None and not info(node).axes:
        raise record.refuse(f"{quote(info(node).syntax)} is not known before the loop")
    if size is None or info(node).axes:
        return size
    sources = list(g.upstream(node))
    for source in sources:  # An empty vector, which may stand for no rows, has no second size.
        found = tracer.site.operands.get(info(source).spelling)
        if (
            found
            and found.kind & Kind.SHAPED
            and found.declared.shape.rest
            and len(found.declared.shape.dims) < 2
        ):
            tracer.site.needs_trips.update(record.loops)
    # The loop works a bound out once, before anything that it reads can change.
    reads = any(
        record.fact(s).is_tensor and g.operation(u) not in (*QUERIES, "python.len")
        for s in sources
        for u in s.users
        if u in sources
    )
    changes = any(info(source).spelling in tracer.site.results for source in sources)
    return tracer.site.define(size, "count", "inner_count") if reads or changes else size


def _largest(tracer: Evaluator, bound: fx.Node) -> Size:
    """A name for the largest value of a bound that comes from the data."""
    record, site = tracer.record, tracer.site
    if record.path:
        raise record.refuse("a range under a condition ends at a place that the data decides")
    site.needs_trips.update(record.loops)
    fact = Fact.integer(record.symbols.size())
    largest = record.across(g.LARGEST, bound, record.loops, fact)
    binding = record.add(g.ASSIGN, Style.STATEMENT, "=", fact, [largest])
    name = info(binding).name = site.new_name("longest", "longest_run")
    site.meanings[name] = fact.value or ZERO
    return Size.of(name)


def counting_while(tracer: Evaluator, loop: ast.While, start: fx.Node) -> tuple[str, Trips]:
    """`while i < n: ...; i += k`, whose last statement is left out of the body."""
    match loop.test, loop.body[-1]:
        case (
            ast.Compare(
                left=ast.Name(id=name), ops=[ast.Lt() | ast.LtE() as test], comparators=[limit]
            ),
            ast.AugAssign(target=ast.Name(id=stepped), op=ast.Add(), value=ast.Constant(int(step))),
        ) if name == stepped and step > 0:
            rest = [node for statement in loop.body[:-1] for node in ast.walk(statement)]
            changed = {
                n.id for n in rest if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            }
            read = {node.id for node in ast.walk(limit) if isinstance(node, ast.Name)}
            skips = any(isinstance(node, ast.Continue) for node in rest)
            if not skips and name not in changed | read and not read & changed:
                stop = tracer.node(limit)
                if tracer.record.fact(start).kind == tracer.record.fact(stop).kind == Kind.INT:
                    stop = (
                        tracer.record.operator("add", stop, 1)
                        if isinstance(test, ast.LtE)
                        else stop
                    )
                    return name, counted(tracer, [start, stop, tracer.record.literal(step)])
    raise Refusal("the number of trips is not known before the loop starts", loop)
