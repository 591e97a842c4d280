"""Puts the new statements in the old ones' place, with their checks and the user's comments."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rewriter.source.edits import Edit
from rewriter.source.statements import (
    delete_statement,
    render,
    replace_statement,
    stands_alone,
    with_comment,
)
from rewriter.source.text import LINE_END, Source, Span
from rewriter.vectorize import emit
from rewriter.vectorize.emit import Line
from rewriter.vectorize.plan import Plan
from rewriter.vectorize.refusal import Refusal

_USUAL_WIDTH, _GREATEST_WIDTH = 88, 100


@dataclass(frozen=True)
class Composed:
    edits: tuple[Edit, ...]
    # The region before and after, as statements that leave their results under the same names.
    old: str
    new: str


def compose(plan: Plan) -> Composed:
    site, region, source = plan.site, plan.region, plan.site.module.source
    keeps_loop = bool(plan.checks.facts) and not site.bold
    nested = keeps_loop or bool(plan.checks.trips)
    width = _width(source) - len(source.indent(region.statement.lineno).expandtabs(4))
    body = _with_definitions(plan, emit.statements(site, plan.code, width - 4 * nested))
    removed = [] if keeps_loop else _needless(plan)
    if not keeps_loop:
        spans = [with_comment(source, statement) for statement in removed]
        own = (
            source.span(region.node)
            if isinstance(region.node, ast.Call)
            else with_comment(source, region.node)
        )
        body = _with_comments(
            source, body, width, [c for span in (*spans, own) for c in source.comments(span)]
        )
    lines = _framed(plan, [line.text for line in body], keeps_loop, width)
    old = [ast.unparse(s) for s in (*plan.dropped.values(), *filter(None, [region.counter]))]
    setup = [f"{joined.name} = []" for joined in region.lists if joined.creation]
    kept_setup = [ast.unparse(region.counter)] if keeps_loop and region.counter else []
    new = "\n".join([*setup, *kept_setup, *lines]).expandtabs(4)
    edits = [delete_statement(source, statement) for statement in removed]
    edits += _placed(plan, lines, inlinable=not nested, width=width)
    if site.needs_torch_import:
        edits.append(_torch_import(plan))
    return Composed(tuple(edits), "\n".join([*old, *setup, *_old_lines(plan, ast.unparse)]), new)


def _width(source: Source) -> int:
    longest = max(map(len, LINE_END.split(source.text)))
    return _GREATEST_WIDTH if longest > _USUAL_WIDTH else _USUAL_WIDTH


def _with_definitions(plan: Plan, lines: list[Line]) -> list[Line]:
    for name, size in reversed(plan.site.definitions.items()):
        if any(re.search(rf"\b{name}\b", line.text) for line in lines):
            lines = [Line(f"{name} = {size}"), *lines]
    return lines


def _needless(plan: Plan) -> list[ast.stmt]:
    """The statements before the loop that only set it up."""
    region = plan.region
    names = {joined.name for joined in region.lists}
    found = [*plan.dropped.values(), *filter(None, [region.counter])]
    for creation in dict.fromkeys(joined.creation for joined in region.lists if joined.creation):
        bound = {
            n.id
            for n in ast.walk(creation)
            if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        found += [creation] * (bound <= names)
    return found


def _with_comments(
    source: Source, lines: list[Line], width: int, comments: list[tuple[int, str]]
) -> list[Line]:
    """Each comment goes with the first new line that comes from its old line, or from a later one."""
    lines = list(lines)
    for number, comment in comments:
        follows_code = not source.slice(source.line_span(number)).lstrip().startswith("#")
        same = [
            k
            for k, line in enumerate(lines)
            if line.first <= number <= line.last and "#" not in line.text
        ]
        if follows_code and same and len(lines[same[-1]].text) + len(comment) + 2 <= width:
            lines[same[-1]] = replace(lines[same[-1]], text=f"{lines[same[-1]].text}  {comment}")
            continue
        later = [
            k
            for k, line in enumerate(lines)
            if line.last >= number and not line.text.lstrip().startswith("#")
        ]
        place = min(later, default=len(lines))
        while (
            place
            and lines[place - 1].text.endswith(":")
            and not lines[place - 1].last
            and lines[place - 1].text.strip() != "else:"
        ):
            place -= 1
        depth = len(lines[place].text) - len(lines[place].text.lstrip("\t")) if later else 0
        lines.insert(place, Line("\t" * depth + comment))
    return lines


def _framed(plan: Plan, body: list[str], keeps_loop: bool, width: int) -> list[str]:
    checks, source = plan.checks, plan.site.module.source
    if keeps_loop:
        indent = source.indent(plan.region.statement.lineno)

        def as_written(node: ast.expr | ast.stmt) -> str:
            text = source.slice(
                with_comment(source, node) if isinstance(node, ast.stmt) else source.span(node)
            )
            return "\n".join(line.removeprefix(indent) for line in LINE_END.split(text))

        loop = "\n".join(_old_lines(plan, as_written)).split("\n")
        test = _condition("if", checks.guard, ":", width)
        return [*test, *_indented(body), "else:", *_indented(loop)]
    if checks.trips:
        # A sum of no items is 0, and no other list may be empty.
        sums = (
            [plan.result_name]
            if plan.result_name
            else [joined.name for joined in plan.region.lists]
        )
        body = [
            *(f"{name} = 0" for name in sums),
            *_condition("if", checks.trips, ":", width),
            *_indented(body),
        ]
    return [*_condition("assert", checks.facts, "", width), *body] if checks.facts else body


def _old_lines(plan: Plan, text_of: Callable[[ast.expr | ast.stmt], str]) -> list[str]:
    region = plan.region
    if isinstance(region.node, ast.Call):
        return [f"{plan.result_name} = {text_of(region.node)}"]
    return [text_of(region.node), *(f"{j.name} = {text_of(j.call)}" for j in region.lists)]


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


def _placed(plan: Plan, lines: list[str], inlinable: bool, width: int) -> list[Edit]:
    """The edits that put the lines in, and that make later code use their results."""
    region, module = plan.region, plan.site.module
    source, statement = module.source, region.statement
    if isinstance(region.node, ast.Call):
        uses = [(plan.result_name, region.node)]
    else:
        uses = [(joined.name, joined.call) for joined in region.lists]
    edits = []
    for name, call in uses:
        user, text = module.statement(call), name
        redundant = ast.unparse(user) == f"{name} = {ast.unparse(call)}" and stands_alone(
            source, user
        )
        block = module.block(statement)
        adjacent = user is statement or block.index(user) == block.index(statement) + 1
        if redundant and with_comment(source, user) == source.span(user):
            if user is statement:
                return [replace_statement(source, statement, lines)]
            edits.append(delete_statement(source, user))
            continue
        if (
            inlinable
            and adjacent
            and len(uses) == 1
            and (value := _inlined(plan, lines[-1], name, call, width))
        ):
            lines, text = lines[:-1], value
        edits.append(Edit(source.span(call), text))
    if isinstance(region.node, ast.Call):
        start, indent = source.span(statement).start, source.indent(statement.lineno)
        before = render(source, lines, indent, start) + source.newline(start) + indent
        return [*edits, Edit(Span(start, start), before)] if lines else edits
    return [
        *edits,
        replace_statement(source, statement, lines)
        if lines
        else delete_statement(source, statement),
    ]


def _inlined(plan: Plan, line: str, name: str, call: ast.Call, width: int) -> str | None:
    """The value of the last line, if it reads well in place of the call."""
    source, user = plan.site.module.source, plan.site.module.statement(call)
    value = line.removeprefix(f"{name} = ")
    if value == line or "#" in value:
        return None
    is_whole = getattr(user, "value", None) is call
    if not is_whole and not isinstance(
        ast.parse(value, mode="eval").body, ast.Call | ast.Subscript | ast.Name
    ):
        value = f"({value})"
    # Other calls in the statement could change what the value is made from.
    earlier = [
        n
        for n in ast.walk(user)
        if isinstance(n, ast.Call)
        and call not in ast.walk(n)
        and source.span(n).start < source.span(call).start
    ]
    length = len(source.segment(user)) - len(source.segment(call)) + len(value)
    return (
        value if length <= width and not (earlier and user is not plan.region.statement) else None
    )


def _torch_import(plan: Plan) -> Edit:
    module = plan.site.module
    imports = (s for s in module.tree.body if isinstance(s, ast.Import | ast.ImportFrom))
    first = next(
        (s for s in imports if any("torch" in module.imported(alias) for alias in s.names)), None
    )
    if first is None:
        raise Refusal("the rewrite needs `import torch`, and the file imports nothing of it")
    start = module.source.line_span(first.lineno).start
    return Edit.insert(start, "import torch" + module.source.newline(start))
