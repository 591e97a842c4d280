"""Runs through a region's statements once, and gives the graph of what one iteration does."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import arithmetic
from rewriter.analysis.facts.fact import Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, Test, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.region import Loop, Region
from rewriter.vectorize.screen import STORING
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace import calls, carried, lists, normalize
from rewriter.vectorize.trace.expressions import Evaluator, Unusable, first_name
from rewriter.vectorize.trace.recorder import SYMBOLS, VIEWS, Recorder, owns_memory
from rewriter.vectorize.trace.references import Reference

_CARRIED = Unusable("needs its value from the previous trip")
_LEFT_OVER = Unusable("is read after its loop, where only its last value is left")


def trace(site: Site, region: Region, result_name: str) -> Recorder:
    """The graph's effects are its stores and assignments, in order."""
    tracer = _Tracer(site)
    if isinstance(region.node, ast.Call):
        tracer.assign(result_name, "=", tracer.node(region.node))
        return tracer.record
    if region.counter:
        tracer.statement(region.counter)
    tracer.variables.update(
        {joined.name: lists.Filled(0) for joined in region.lists if joined.creation}
    )
    totals = {}
    if isinstance(region.node, ast.Assign):
        tracer.variables[region.lists[0].name] = tracer.value(region.node.value)
    else:
        totals = tracer.loop(region.node)
    for name in region.results:
        if name not in totals:
            raise Refusal(f"`{name}` {_LEFT_OVER.reason}", region.node)
        tracer.assign_total(name, totals[name])
    for joined in region.lists:
        tracer.record.syntax, item = joined.call, tracer.variables[joined.name].value
        shared = (
            isinstance(item, fx.Node)
            and not info(item).fact.fresh
            and not info(item).fact.is_number
        )
        if shared and not joined.undisturbed:
            raise Refusal(
                f"`{joined.name}` holds views, which may change before it is joined", joined.call
            )
        tracer.assign(
            joined.name, "=", calls.join(tracer, joined.call, tracer.variables[joined.name])
        )
    return tracer.record


class _Tracer(Evaluator):
    def assign(self, name: str, symbol: str, value: fx.Node) -> None:
        node = self.record.add(g.ASSIGN, Style.STATEMENT, symbol, self.record.fact(value), [value])
        info(node).name, info(node).syntax = name, info(value).syntax

    def assign_total(self, name: str, total: lists.Total) -> None:
        for operation, term in total.terms:
            # A test that does not vary becomes an `if` around the new statement.
            self.record.path = tuple(t for t in info(term).path if not info(t.node).axes)
            if total.in_place:
                self.assign(name, f"{SYMBOLS[operation]}=", term)
            else:
                self.record.syntax = info(term).syntax or self.record.syntax
                self.assign(name, "=", self.record.operator(operation, total.start, term))
        self.record.path = ()

    def block(self, statements: Sequence[ast.stmt], ends_trip: bool) -> None:
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            if isinstance(statement, ast.Continue) and ends_trip:
                return
            if (
                isinstance(statement, ast.If)
                and ends_trip
                and (not rest or carried.continues(statement))
            ):
                self._branch(statement, [*statement.body, *rest], [*statement.orelse, *rest], True)
                return
            self.statement(statement)

    def statement(self, statement: ast.stmt) -> None:
        self.record.syntax = statement
        if (update := carried.addition(statement)) and self._accumulate(update):
            return
        match statement:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if statement.value:
                self._assign(target, self.value(statement.value))
            case ast.AugAssign(op=op) if type(op) in arithmetic.OPERATORS:
                self._update(statement.target, arithmetic.OPERATORS[type(op)][0], statement.value)
            case ast.Expr(ast.Call(func=ast.Attribute(value=receiver, attr=method)) as call):
                self._command(receiver, method, call)
            case ast.For() | ast.While():
                for name, total in self.loop(statement).items():
                    self._finish(name, total)
            case ast.If():
                self._branch(statement, statement.body, statement.orelse, False)
            case ast.Delete(targets=names) if all(self._is_temporary(name) for name in names):
                pass
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise Refusal(
                    f"{quote(statement)} has an effect of its own on each trip", statement
                )

    def _is_temporary(self, target: ast.expr) -> bool:
        return isinstance(target, ast.Name) and isinstance(
            self.variables.get(target.id), fx.Node | Reference
        )

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            self._store(target, "=", self.references.resolve(value))
        elif isinstance(value, lists.Filled) and any(value is v for v in self.variables.values()):
            raise self.record.refuse("it gives a second name to a list that is being built")
        else:
            self.bind(target, value)

    def _store(self, target: ast.expr, symbol: str, value: Any) -> None:
        if not isinstance(value, fx.Node) or self.helpers:
            raise self.record.refuse(
                f"{quote(self.record.syntax)} does not store a tensor or a number"
            )
        if isinstance(target, ast.Subscript):
            # A tensor that is written must be seen whole, not as one operand for each item.
            root = target.value
            while isinstance(root, ast.Subscript) and not self.is_operand(root):
                root = root.value
            if self.is_operand(root):
                self.record.require_tensor(self.node(root))
        self.references.store(self.value(target), symbol, value)

    def _update(self, target: ast.expr, operation: str, value: ast.expr) -> None:
        record = self.record
        if not isinstance(target, ast.Name) or isinstance(self.variables.get(target.id), Reference):
            self._store(target, f"{SYMBOLS[operation]}=", self.resolved(value))
            return
        before = self.node(target)
        fact, after = record.fact(before), record.operator(operation, before, self.resolved(value))
        if not fact.is_number:
            self._require_unshared(target.id, before)
            if self.helpers and info(after).axes != info(before).axes:
                raise record.refuse(
                    f"`{target.id}` is changed in place, which `vmap` cannot follow"
                )
            if record.fact(after).dtype != fact.dtype:
                after = record.method("type_as", after, before)
        self.bind(target, after)

    def _require_unshared(self, name: str, value: fx.Node) -> None:
        """A change in place amounts to a new value only if nothing else can see the old one."""
        record = self.record
        others = [
            getattr(v, "base", getattr(v, "value", v))
            for n, v in self.variables.items()
            if n != name
        ]
        viewed = any(g.operation(user) in VIEWS for user in value.users)
        outer = info(value).loops != record.loops or info(value).path != record.path
        if not owns_memory(value) or viewed or outer or value in g.nodes_in(others):
            raise record.refuse(f"`{name}` is changed in place, and other code may see it")

    def _command(self, receiver: ast.expr, method: str, call: ast.Call) -> None:
        record = self.record
        filled = self.variables.get(receiver.id) if isinstance(receiver, ast.Name) else None
        if method == "append" and isinstance(filled, lists.Filled) and len(call.args) == 1:
            if filled.value is not None:
                raise record.refuse(f"{quote(receiver)} gets more than one item on each trip")
            value, over = self.resolved(call.args[0]), record.loops[filled.depth :]
            self.variables[ast.unparse(receiver)] = replace(filled, value=value, over=over)
        elif method in STORING and not call.keywords and len(call.args) == (method != "zero_"):
            value = self.resolved(call.args[0]) if call.args else record.literal(0)
            self._store(receiver, STORING[method], value)
        else:
            raise record.refuse(f"{quote(call)} has an effect of its own on each trip")

    def _branch(
        self,
        statement: ast.If,
        body: Sequence[ast.stmt],
        orelse: Sequence[ast.stmt],
        ends_trip: bool,
    ) -> None:
        record, before, path = self.record, self.variables, self.record.path
        test = self.condition(statement.test)
        ends = []
        for holds, block in ((True, body), (False, orelse)):
            self.variables, record.path = dict(before), (*path, *_tests(test, holds))
            self.block(block, ends_trip)
            ends.append(self.variables)
        record.path, record.syntax = path, statement
        self.variables = {
            n: self._merged(n, test, ends[0].get(n), ends[1].get(n), ends_trip)
            for n in ends[0] | ends[1]
        }

    def _merged(self, name: str, test: fx.Node, first: Any, second: Any, ends_trip: bool) -> Any:
        if first is second:
            return first
        if isinstance(first, lists.Filled) and isinstance(second, lists.Filled):
            if first.value is None or second.value is None or first.over != second.over:
                raise self.record.refuse(f"`{name}` gets an item only on some trips")
            return replace(first, value=self.select(test, first.value, second.value))
        if ends_trip or not all(isinstance(side, fx.Node | Reference) for side in (first, second)):
            return Unusable("is set only on some trips")
        sides = []
        for holds, side in ((True, first), (False, second)):  # Each is read on its own trips only.
            self.record.path += (Test(test, holds),)
            sides.append(self.references.resolve(side))
            self.record.path = self.record.path[:-1]
        merged = self.select(test, *sides)
        for side in sides:
            if info(side).name == name and info(side).path != self.record.path:
                info(side).name = ""
        info(merged).name = name
        return merged

    def loop(self, loop: Loop) -> dict[str, lists.Total]:
        """Trace one level. Gives the variables that it only adds to."""
        record, around = self.record, (self.record.loops, self.record.path)
        if loop.orelse:
            raise Refusal("it has an `else` clause", loop)
        if isinstance(loop, ast.While):
            start = self.variables.get(first_name(loop.test))
            if not isinstance(start, fx.Node):
                raise Refusal("the number of trips is not known before the loop starts", loop)
            name, trips = normalize.counting_while(self, loop, start)
            target, body = ast.Name(name), loop.body[:-1]
        else:
            target, body, trips = loop.target, loop.body, normalize.trips_of(self, loop.iter)
        totals = self._open_totals(loop, body)
        changed = [
            n for n in carried.assigned(loop) if not isinstance(self.variables.get(n), lists.Total)
        ]
        self.variables.update(dict.fromkeys(changed, _CARRIED))
        empty = [
            n for n, v in self.variables.items() if isinstance(v, lists.Filled) and v.value is None
        ]
        self.bind(target, normalize.enter(self, trips, first_name(target)))
        self.block(body, ends_trip=True)
        if trips.limits and any(getattr(self.variables[name], "value", None) for name in empty):
            raise Refusal("the list gets another number of items on each trip", loop)
        record.loops, record.path = around
        self.variables.update(dict.fromkeys(changed, _LEFT_OVER))
        for name in totals:
            if not isinstance(self.variables[name], lists.Total):
                self.variables[name] = _LEFT_OVER
        return {name: total for name, total in totals.items() if self.variables[name] is total}

    def _open_totals(self, loop: Loop, body: Sequence[ast.stmt]) -> dict[str, lists.Total]:
        totals = {}
        for name, use in carried.totals(loop, body).items():
            if not isinstance(self.variables.get(name), lists.Total | Unusable):
                start = self.variables.get(name) or self._outer_total(use)
                start = self.references.resolve(start)
                if isinstance(start, fx.Node):
                    running = carried.is_read(name, body)
                    totals[name] = lists.Total(
                        start, len(self.record.loops), self.record.path, running
                    )
        self.variables.update(totals)
        return totals

    def _outer_total(self, use: ast.Name) -> fx.Node:
        """The value that a variable from outside the region has as the region is entered."""
        return self.record.text(*self.site.operand(use, on_entry=True))

    def _accumulate(self, update: carried.Addition) -> bool:
        record, total = self.record, self.variables.get(update.name)
        if not isinstance(total, lists.Total):
            return False
        total.in_place = total.in_place or update.in_place
        value, over = self.node(update.value), record.loops[total.depth :]
        if total.running:
            self.bind(ast.Name(update.name), lists.running(record, value, total, update))
        else:
            tests = record.path[len(total.path) :]
            total.terms.append(
                (update.operation, lists.summed(record, value, over, total.start, tests))
            )
        return True

    def _finish(self, name: str, total: lists.Total) -> None:
        """After an inner level, a total is an ordinary value again."""
        record, result = self.record, total.start
        fact = record.fact(result)
        if total.in_place and not fact.is_number:
            self._require_unshared(name, total.start)
        for operation, term in total.terms:
            if info(term).path != record.path:
                raise record.refuse(f"an option decides what is added to `{name}`")
            is_zero = result is total.start and fact.constant == 0 and operation == "add"
            same_type = fact.kind == Kind.INT or record.fact(term).is_floating
            result = term if is_zero and same_type else record.operator(operation, result, term)
        if total.in_place and fact.is_tensor and record.fact(result).dtype != fact.dtype:
            result = record.method("type_as", result, total.start)
        self.bind(ast.Name(name), result)

    def run_helper(self, function: ast.FunctionDef, arguments: dict[str, Any]) -> Any:
        *body, last = function.body
        looping = any(
            isinstance(node, ast.For | ast.While | ast.comprehension) for node in ast.walk(function)
        )
        if not isinstance(last, ast.Return) or last.value is None or looping:
            raise self.record.refuse(
                f"`{function.name}` is not a plain sequence of tensor operations"
            )
        outer, syntax = self.variables, self.record.syntax
        self.variables = (
            dict.fromkeys(carried.assigned(function), Unusable("is not set")) | arguments
        )
        self.helpers.append(function)
        self.block(body, ends_trip=False)
        result = self.resolved(last.value)
        self.helpers.pop()
        self.variables, self.record.syntax = outer, syntax
        return result


def _tests(condition: fx.Node, holds: bool) -> list[Test]:
    """Split `a and b`, so that `b` is only ever evaluated where `a` holds."""
    if g.operation(condition) == "python.not":
        return _tests(g.operand(condition), not holds)
    if g.operation(condition) == ("python.and" if holds else "python.or"):
        return [test for part in g.nodes_in(condition.args) for test in _tests(part, holds)]
    return [Test(condition, holds)]
