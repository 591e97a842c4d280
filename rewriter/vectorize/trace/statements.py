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
from rewriter.vectorize.trace import calls, carried, conditions, lists, normalize
from rewriter.vectorize.trace.expressions import CARRIED, Evaluator, Unusable
from rewriter.vectorize.trace.recorder import SYMBOLS, VIEWS, Recorder, owns_memory
from rewriter.vectorize.trace.references import Reference

_LEFT_OVER = Unusable("is read after its loop, where only its last value is left")
_SEEN_ELSEWHERE = "is changed in place, and other code may see it"
_OWN_EFFECT = "has an effect of its own on each trip"


def trace(site: Site, region: Region, result_name: str) -> Recorder:
    """The graph's effects are its stores and assignments, in order."""
    tracer = _Tracer(site)
    if isinstance(region.node, ast.Call):
        tracer.assign(result_name, "=", tracer.node(region.node))
        return tracer.record
    if region.counter:
        tracer.statement(region.counter)
    for joined in region.lists:
        if joined.creation:
            tracer.variables[joined.name] = lists.Filled(depth=0)
    totals = {}
    if isinstance(region.node, ast.Assign):
        tracer.variables[region.lists[0].name] = tracer.value(region.node.value)
    else:
        totals = tracer.loop(region.node)
    for name, total in totals.items():
        # No later code reads the name, but the caller or an alias may hold the same tensor.
        changes_a_tensor = total.in_place and not tracer.record.fact(total.start).is_number
        if changes_a_tensor and name not in region.results:
            raise Refusal(f"`{name}` {_SEEN_ELSEWHERE}", region.node)
    for name in region.results:
        if name not in totals:
            raise Refusal(f"`{name}` {_LEFT_OVER.reason}", region.node)
        tracer.assign_total(name, totals[name])
    for joined in region.lists:
        tracer.assign_joined(joined.name, joined.call, joined.undisturbed)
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

    def assign_joined(self, name: str, call: ast.Call, undisturbed: bool) -> None:
        """`undisturbed` says that nothing can change a tensor between the loop and the call."""
        self.record.syntax, filled = call, self.variables[name]
        if _may_be_a_view(filled.value) and not undisturbed:
            raise Refusal(f"`{name}` holds views, which may change before it is joined", call)
        self.assign(name, "=", calls.join(self, call, filled))

    def block(self, statements: Sequence[ast.stmt], ends_trip: bool) -> None:
        """`ends_trip` says that the trip is over once these statements have run."""
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            if ends_trip and isinstance(statement, ast.Continue):
                return
            takes_the_rest = ends_trip and (not rest or carried.continues(statement))
            if takes_the_rest and isinstance(statement, ast.If):
                # What follows a `continue` runs only in the arms that do not get to it.
                self._branch(statement, rest, ends_trip=True)
                return
            self.statement(statement)

    def statement(self, statement: ast.stmt) -> None:
        self.record.syntax = statement
        if (update := carried.addition(statement)) and self._accumulate(update):
            return
        match statement:
            case ast.Assign(targets=targets):
                value = self.value(statement.value)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target) if statement.value:
                self._assign(target, self.value(statement.value))
            case ast.AugAssign(op=op) if type(op) in arithmetic.OPERATORS:
                self._update(statement.target, arithmetic.OPERATORS[type(op)][0], statement.value)
            case ast.Expr(ast.Call(func=ast.Attribute(value=receiver, attr=method)) as call):
                self._command(receiver, method, call)
            case ast.For() | ast.While():
                for name, total in self.loop(statement).items():
                    self._finish(name, total)
            case ast.If():
                self._branch(statement, rest=[], ends_trip=False)
            case ast.Delete(targets=names) if all(self._is_temporary(name) for name in names):
                pass
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise self.record.refuse_code(_OWN_EFFECT)

    def _is_temporary(self, target: ast.expr) -> bool:
        return isinstance(self._variable_at(target), fx.Node | Reference)

    def _variable_at(self, syntax: ast.expr) -> Any:
        """What an expression holds, if it is one of the loop's variables."""
        return self.variables.get(syntax.id) if isinstance(syntax, ast.Name) else None

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            self._store(target, "=", self.references.resolve(value))
        elif isinstance(target, ast.Tuple) and _stores_each(target, value):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
        elif isinstance(value, lists.Filled) and any(value is v for v in self.variables.values()):
            raise self.record.refuse("it gives a second name to a list that is being built")
        else:
            self.bind(target, value)

    def _store(self, target: ast.expr, symbol: str, value: Any) -> Reference:
        """Gives the place that is written."""
        if not isinstance(value, fx.Node) or self.helpers:
            raise self.record.refuse_code("does not store a tensor or a number")
        if isinstance(target, ast.Subscript):
            # A tensor that is written must be seen whole, not as one operand for each item.
            root = target.value
            while isinstance(root, ast.Subscript) and not self.is_operand(root):
                root = root.value
            if self.is_operand(root):
                self.record.require_tensor(self.node(root))
        place: Reference = self.value(target)
        self.references.store(place, symbol, value)
        return place

    def _store_through(self, target: ast.expr, symbol: str, value: Any) -> None:
        """A change in place of what a subscript gave. It reaches the tensor only from a view."""
        if not self.references.is_view(self._store(target, symbol, value)):
            raise self.record.refuse_code("may change only a copy")

    def _update(self, target: ast.expr, operation: str, value: ast.expr) -> None:
        record = self.record
        if not isinstance(target, ast.Name):
            self._store(target, f"{SYMBOLS[operation]}=", self.resolved(value))
            return
        if isinstance(self.variables.get(target.id), Reference):
            self._store_through(target, f"{SYMBOLS[operation]}=", self.resolved(value))
            return
        before = self.node(target)
        fact, after = record.fact(before), record.operator(operation, before, self.resolved(value))
        if not fact.is_number:
            self._require_unshared(target.id, before)
            if self.helpers and info(after).axes != info(before).axes:
                raise record.refuse(
                    f"`{target.id}` is changed in place, which `vmap` cannot follow"
                )
            if record.fact(after).dtype != fact.dtype:  # In place, a tensor keeps its dtype.
                after = record.method("type_as", after, before)
        self.bind(target, after)

    def _require_unshared(self, name: str, value: fx.Node) -> None:
        """A change in place amounts to a new value only if nothing else can see the old one."""
        record = self.record
        others = [_held(held) for other, held in self.variables.items() if other != name]
        viewed = any(g.operation(user) in VIEWS for user in value.users)
        outer = info(value).loops != record.loops or info(value).path != record.path
        if not owns_memory(value) or viewed or outer or value in g.nodes_in(others):
            raise record.refuse(f"`{name}` {_SEEN_ELSEWHERE}")

    def _command(self, receiver: ast.expr, method: str, call: ast.Call) -> None:
        record = self.record
        filled = self._variable_at(receiver)
        if method == "append" and isinstance(filled, lists.Filled) and len(call.args) == 1:
            if filled.value is not None:
                raise record.refuse(f"{quote(receiver)} gets more than one item on each trip")
            value, over = self.resolved(call.args[0]), record.loops[filled.depth :]
            self.variables[ast.unparse(receiver)] = replace(filled, value=value, over=over)
        elif _is_plain_store(method, call):
            value = self.resolved(call.args[0]) if call.args else record.literal(0)
            if method == "fill_" and Kind.ARRAY in record.fact(value).kind and not info(value).axes:
                raise record.refuse_code("may take a numpy scalar, which a plain store does not")
            self._store_through(receiver, STORING[method], value)
        else:
            raise record.refuse(f"{quote(call)} {_OWN_EFFECT}")

    def _branch(self, statement: ast.If, rest: Sequence[ast.stmt], ends_trip: bool) -> None:
        """Trace both arms, each followed by `rest`, and merge the variables that they leave."""
        before, test = self.variables, conditions.condition(self, statement.test)
        ends = []
        for holds, arm in ((True, statement.body), (False, statement.orelse)):
            self.variables = dict(before)
            with self.record.nested(*conditions.tests(test, holds)):
                self.block([*arm, *rest], ends_trip)
            ends.append(self.variables)
        first, second = ends
        self.record.syntax = statement
        self.variables = {
            name: self._merged(name, test, first.get(name), second.get(name), ends_trip)
            for name in first | second
        }

    def _merged(self, name: str, test: fx.Node, first: Any, second: Any, ends_trip: bool) -> Any:
        if first is second:
            return first
        if isinstance(first, lists.Filled) and isinstance(second, lists.Filled):
            if first.value is None or second.value is None or first.over != second.over:
                raise self.record.refuse(f"`{name}` gets an item only on some trips")
            items = [first.value, second.value]
            return replace(first, value=conditions.select(self.record, test, items))
        if ends_trip or not all(isinstance(side, fx.Node | Reference) for side in (first, second)):
            return Unusable("is set only on some trips")
        sides = []
        for holds, side in ((True, first), (False, second)):  # Each is read on its own trips only.
            with self.record.nested(Test(test, holds)):
                sides.append(self.references.resolve(side))
        merged = conditions.select(self.record, test, sides)
        for side in sides:  # The name goes to the merged value, and not to each arm's.
            if info(side).name == name and info(side).path != self.record.path:
                info(side).name = ""
        info(merged).name = name
        return merged

    def loop(self, loop: Loop) -> dict[str, lists.Total]:
        """Trace one loop. Gives the variables that it only adds to."""
        if loop.orelse:
            raise Refusal("it has an `else` clause", loop)
        levels, body = self._header(loop)
        totals = self._open_totals(loop, body)
        changed = [name for name in carried.assigned(loop) if not self._is_total(name)]
        self.variables.update(dict.fromkeys(changed, CARRIED))
        self._run(loop, levels, body)
        self.variables.update(dict.fromkeys(changed, _LEFT_OVER))
        for name in totals:
            if not self._is_total(name):  # It was a running sum.
                self.variables[name] = _LEFT_OVER
        return {name: total for name, total in totals.items() if self.variables[name] is total}

    def _header(self, loop: Loop) -> tuple[list[normalize.Level], list[ast.stmt]]:
        """A loop's levels, and the body that runs on each trip."""
        if isinstance(loop, ast.While):
            name, trips = normalize.counting_while(self, loop)
            return [(ast.Name(name), trips)], loop.body[:-1]
        return normalize.levels(self, loop.target, loop.iter), loop.body

    def _run(self, loop: Loop, levels: list[normalize.Level], body: Sequence[ast.stmt]) -> None:
        empty = [name for name, value in self.variables.items() if _is_empty_list(value)]
        with self.record.nested():
            self.enter(levels)
            self.block(body, ends_trip=True)
        is_ragged = any(trips.limits for _, trips in levels)
        if is_ragged and any(_has_items(self.variables[name]) for name in empty):
            raise Refusal("the list gets another number of items on each trip", loop)

    def _is_total(self, name: str) -> bool:
        return isinstance(self.variables.get(name), lists.Total)

    def _open_totals(self, loop: Loop, body: Sequence[ast.stmt]) -> dict[str, lists.Total]:
        record, totals = self.record, {}
        for name, use in carried.totals(loop, body).items():
            start = self.references.resolve(self.variables.get(name) or self._outer_total(use))
            if isinstance(start, fx.Node):  # An outer level's total just goes on.
                running = carried.is_read(name, body)
                totals[name] = lists.Total(start, len(record.loops), record.path, running)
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
            term = lists.summed(record, value, over, total.start, tests)
            total.terms.append((update.operation, term))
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
            if result is total.start and lists.adds_nothing(fact, operation, record.fact(term)):
                result = term
            else:
                result = record.operator(operation, result, term)
        if total.in_place and fact.is_tensor and record.fact(result).dtype != fact.dtype:
            result = record.method("type_as", result, total.start)
        self.bind(ast.Name(name), result)

    def run_helper(self, function: ast.FunctionDef, arguments: dict[str, Any]) -> Any:
        *body, last = function.body
        looping = any(isinstance(node, Loop | ast.comprehension) for node in ast.walk(function))
        if not isinstance(last, ast.Return) or last.value is None or looping:
            reason = "is not a plain sequence of tensor operations"
            raise self.record.refuse(f"`{function.name}` {reason}")
        outer, syntax = self.variables, self.record.syntax
        unset = dict.fromkeys(carried.assigned(function), Unusable("is not set"))
        self.variables = unset | arguments
        self.helpers.append(function)
        self.block(body, ends_trip=False)
        result = self.resolved(last.value)
        self.helpers.pop()
        self.variables, self.record.syntax = outer, syntax
        return result


def _stores_each(target: ast.Tuple, value: Any) -> bool:
    is_store = any(isinstance(part, ast.Subscript) for part in target.elts)
    return is_store and isinstance(value, tuple) and len(value) == len(target.elts)


def _is_plain_store(method: str, call: ast.Call) -> bool:
    arity = 0 if method == "zero_" else 1
    return method in STORING and len(call.args) == arity and not call.keywords


def _may_be_a_view(value: Any) -> bool:
    return isinstance(value, fx.Node) and not (info(value).fact.fresh or info(value).fact.is_number)


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, lists.Filled) and value.value is None


def _has_items(value: Any) -> bool:
    return isinstance(value, lists.Filled) and value.value is not None


def _held(value: Any) -> Any:
    """The nodes that a variable's value keeps in sight."""
    if isinstance(value, Reference):
        return value.base
    if isinstance(value, tuple | list):
        return [_held(item) for item in value]
    return _held(value.value) if isinstance(value, lists.Filled) else value
