"""The text that takes a region's place: the new statements, within their checks."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rewriter.source.edits import Edit
from rewriter.source.statements import with_comment
from rewriter.source.text import LINE_END, Source, Span
from rewriter.vectorize import emit, splice
from rewriter.vectorize.comments import with_comments
from rewriter.vectorize.emit import Line
from rewriter.vectorize.plan import Plan

_USUAL_WIDTH, _GREATEST_WIDTH = 88, 100
_Syntax = ast.expr | ast.stmt


@dataclass(frozen=True)
class Composed:
    edits: tuple[Edit, ...]
    # The region before and after, as statements that leave their results under the same names.
    old: str
    new: str


def compose(plan: Plan) -> Composed:
    region, source = plan.region, plan.site.module.source
    width = _width(source) - len(source.indent(region.statement.lineno).expandtabs(4))
    is_nested = plan.keeps_loop or bool(plan.checks.trips)
    body = _with_definitions(plan, emit.statements(plan.site, plan.code, width - 4 * is_nested))
    if plan.keeps_loop:
        lines = _guarded(plan, [line.text for line in body], width)
    else:
        removed = (*splice.needless(plan), region.node, *(joined.call for joined in region.lists))
        body = with_comments(source, body, (_span(source, node) for node in removed), width)
        lines = _unguarded(plan, [line.text for line in body], width)
    setup = [f"{joined.name} = []" for joined in region.lists if joined.creation]
    setup += [ast.unparse(region.counter)] if region.counter else []
    old = [*map(ast.unparse, plan.dropped.values()), *setup, *_old_lines(plan, ast.unparse)]
    new = "\n".join([*setup, *lines]).expandtabs(4)
    return Composed(splice.edits(plan, lines, None if is_nested else width), "\n".join(old), new)


def _width(source: Source) -> int:
    longest = max(map(len, LINE_END.split(source.text)))
    return _GREATEST_WIDTH if longest > _USUAL_WIDTH else _USUAL_WIDTH


def _span(source: Source, node: _Syntax) -> Span:
    return with_comment(source, node) if isinstance(node, ast.stmt) else source.span(node)


def _with_definitions(plan: Plan, lines: list[Line]) -> list[Line]:
    for name, size in reversed(plan.site.definitions.items()):
        if any(re.search(rf"\b{name}\b", line.text) for line in lines):
            lines = [Line(f"{name} = {size}"), *lines]
    return lines


def _guarded(plan: Plan, body: list[str], width: int) -> list[str]:
    source = plan.site.module.source
    as_written = partial(_dedented, source, source.indent(plan.region.statement.lineno))
    loop = "\n".join(_old_lines(plan, as_written)).split("\n")
    test = _condition("if", plan.checks.guard, ":", width)
    return [*test, *_indented(body), "else:", *_indented(loop)]


def _unguarded(plan: Plan, body: list[str], width: int) -> list[str]:
    checks = plan.checks
    if checks.trips:  # A sum of no items is 0, and no other list may be empty.
        zeros = [f"{name} = 0" for name, _ in splice.results(plan)]
        otherwise = ["else:", *_indented(zeros)] if zeros else []
        body = [*_condition("if", checks.trips, ":", width), *_indented(body), *otherwise]
    return [*_condition("assert", checks.facts, "", width), *body] if checks.facts else body


def _dedented(source: Source, indent: str, node: _Syntax) -> str:
    lines = LINE_END.split(source.slice(_span(source, node)))
    return "\n".join(line.removeprefix(indent) for line in lines)


def _old_lines(plan: Plan, text_of: Callable[[_Syntax], str]) -> list[str]:
    loop = [] if isinstance(plan.region.node, ast.Call) else [text_of(plan.region.node)]
    return [*loop, *(f"{name} = {text_of(call)}" for name, call in splice.results(plan))]


def _indented(lines: list[str]) -> list[str]:
    return [f"\t{line}" if line.strip() else "" for line in lines]


def _condition(keyword: str, parts: Sequence[str], end: str, width: int) -> list[str]:
    line = f"{keyword} {' and '.join(parts)}{end}"
    if len(line) <= width:
        return [line]
    rows = [parts[0]]
    for part in parts[1:]:
        if ".ndim == " in part:  # It stays with the check of the same operand.
            rows[-1] += f" and {part}"
        else:
            rows.append(f"and {part}")
    return [f"{keyword} (", *_indented(rows), f"){end}"]
