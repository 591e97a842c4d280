"""Tests, and the values that they pick between."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis.facts.builtin import is_number_literal
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, Test
from rewriter.vectorize.trace.recorder import Recorder

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator


def condition(tracer: Evaluator, syntax: ast.expr) -> fx.Node:
    """The truth of an expression, as a Python bool."""
    record = tracer.record
    # A setting is kept as written, which in a child's method would name the wrong `self`.
    if tracer.receiver == "self" and _is_setting(tracer, syntax):
        return record.text(*tracer.site.setting(syntax), "setting")
    match syntax:
        case ast.UnaryOp(op=ast.Not()):
            return _logical(record, "not", condition(tracer, syntax.operand))
        case ast.BoolOp(values=parts):
            return _chain(tracer, "and" if isinstance(syntax.op, ast.And) else "or", parts)
        case ast.Compare(ops=[_, _, *_]):
            sides = [syntax.left, *syntax.comparators]
            links = zip(sides, syntax.ops, sides[1:], strict=False)
            pairs = [ast.copy_location(ast.Compare(a, [op], [b]), syntax) for a, op, b in links]
            return _chain(tracer, "and", pairs)
    return truth(record, tracer.node(syntax))


def truth(record: Recorder, value: fx.Node) -> fx.Node:
    record.require_number_or_tensor(value)
    if record.fact(value).kind == Kind.BOOL:
        return value
    return record.builtin("bool", value, Fact(Kind.BOOL))


def tests(node: fx.Node, holds: bool) -> list[Test]:
    """Split `a and b`, so that `b` is only ever evaluated where `a` holds."""
    if g.operation(node) == "python.not":
        return tests(g.operand(node), not holds)
    if g.operation(node) == ("python.and" if holds else "python.or"):
        return [test for part in g.nodes_in(node.args) for test in tests(part, holds)]
    return [Test(node, holds)]


def select(record: Recorder, test: fx.Node, sides: Sequence[Any]) -> fx.Node:
    """The first side where the test holds, and the second elsewhere."""
    if not all(isinstance(side, fx.Node) for side in sides):
        raise record.refuse("a condition picks between values that are not tensors or numbers")
    for side in sides:
        record.require_number_or_tensor(side)
    facts = [record.fact(side) for side in sides]
    tensors = [fact for fact in facts if fact.is_tensor]
    fact = record.symbols.join(tensors or facts, object())
    if len(tensors) == 1:  # The number on the other side need not fit the tensor's dtype.
        fact = replace(fact, dtype=record.symbols.new("d"))
    return record.add(g.SELECT, Style.OPERATOR, "if", replace(fact, fresh=False), [test, *sides])


def _is_setting(tracer: Evaluator, syntax: ast.expr) -> bool:
    """Whether a test only looks at options, such as `mode == "sum"` or `bias is None`."""
    match syntax:
        case ast.Compare(left=left, ops=[_], comparators=[right]):
            others = [side for side in (left, right) if not _is_option_value(side)]
            return len(others) < 2 and all(map(tracer.is_operand, others))
    if not tracer.is_operand(syntax):
        return False
    return not tracer.site.facts.of(syntax).within(Kind.SHAPED | Kind.NUMBER)


def _is_option_value(syntax: ast.expr) -> bool:
    return isinstance(syntax, ast.Constant) and not is_number_literal(syntax)


def _chain(tracer: Evaluator, word: str, parts: Sequence[ast.expr]) -> fx.Node:
    """`and` or `or`, where each part is evaluated only if those before it leave the answer open."""
    result = condition(tracer, parts[0])
    for part in parts[1:]:
        with tracer.record.nested(Test(result, holds=word == "and")):
            later = condition(tracer, part)
        result = _logical(tracer.record, word, result, later)
    return result


def _logical(record: Recorder, word: str, *operands: fx.Node) -> fx.Node:
    return record.add(g.PYTHON + word, Style.OPERATOR, word, Fact(Kind.BOOL), operands)
