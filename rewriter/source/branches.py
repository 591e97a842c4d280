"""Text for new branches and new methods. Lines are as `statements.render` takes them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence

from rewriter.source.edits import Edit, apply
from rewriter.source.statements import (
    delete_statement,
    render,
    replace_statement,
    stands_alone,
    with_comment,
)
from rewriter.source.text import LINE_END, Source, Span


def indented(lines: Iterable[str]) -> list[str]:
    return [f"\t{line}" if line else "" for line in lines]


def chain(branches: Sequence[tuple[str | None, Sequence[str]]]) -> list[str]:
    """An `if` statement from tests and bodies. The last test may be None, for `else`."""
    if branches[0][0] is None:
        return list(branches[0][1])
    lines = []
    for number, (test, body) in enumerate(branches):
        header = "else:" if test is None else f"{'elif' if number else 'if'} {test}:"
        lines += [header, *indented(body)]
    return lines


def quoted(source: Source, text: str) -> str:
    """A string literal in the quotes that the file mostly uses."""
    single = source.text.count("'") > source.text.replace('"""', "").count('"')
    quote = "'" if single else '"'
    return repr(text) if quote in text or "\\" in text else f"{quote}{text}{quote}"


def edited(source: Source, span: Span, edits: Iterable[Edit]) -> str:
    """The text of a span, after those of the edits that lie within it."""
    inside = [
        Edit(Span(edit.span.start - span.start, edit.span.end - span.start), edit.text)
        for edit in edits
        if span.start <= edit.span.start and edit.span.end <= span.end
    ]
    return apply(Source(source.slice(span)), inside).text


def lifted(text: str, indent: str) -> list[str]:
    """The lines of code that started at some indentation, ready to be put at another."""
    return [line.removeprefix(indent).rstrip() for line in LINE_END.split(text)]


def has_multiline_string(node: ast.AST) -> bool:
    """Whether moving the code to another indentation could change a value."""
    docstrings = {n.value for n in ast.walk(node) if isinstance(n, ast.Expr)}
    return any(
        isinstance(n, ast.Constant | ast.JoinedStr)
        and n.lineno != n.end_lineno
        and n not in docstrings
        for n in ast.walk(node)
    )


def insert_before(source: Source, statement: ast.stmt, lines: Sequence[str]) -> Edit:
    """Put simple statements in front of another, which may share its line."""
    start = source.span(statement).start
    indent = source.indent(statement.lineno)
    if source.line_span(statement.lineno).start + len(indent) < start:
        return Edit.insert(start, "".join(f"{line}; " for line in lines))
    return Edit.insert(start, render(source, lines, indent, start) + source.newline(start) + indent)


def insert_after(source: Source, statement: ast.stmt, lines: Sequence[str]) -> Edit:
    """Put lines below a statement that ends its line, at its indentation."""
    indent = source.indent(statement.lineno)
    end = block_end(source, statement)
    newline = source.newline(end)
    text = render(source, ["-", *lines], indent, end).removeprefix(f"-{newline}")
    if end == len(source.text):
        return Edit.insert(end, newline + text)
    return Edit.insert(end + len(newline), text + newline)


def insert_above(
    source: Source, definition: ast.FunctionDef | ast.AsyncFunctionDef, lines: Sequence[str]
) -> Edit:
    """Put lines above a `def`, its decorators and the comments that lead to it."""
    line = min(node.lineno for node in (definition, *definition.decorator_list))
    while source.slice(source.line_span(line - 1)).lstrip().startswith("#"):
        line -= 1
    start, indent = source.line_span(line).start, source.indent(definition.lineno)
    return Edit.insert(start, indent + render(source, [*lines, ""], indent, start))


def retarget(source: Source, statement: ast.stmt, target: ast.expr, text: str) -> Edit:
    """Replace the target of an assignment, and drop its annotation, which no longer holds."""
    annotated = isinstance(statement, ast.AnnAssign) and statement.target is target
    last = statement.annotation if isinstance(statement, ast.AnnAssign) and annotated else target
    return Edit(Span(source.span(target).start, source.span(last).end), text)


def block_end(source: Source, statement: ast.stmt) -> int:
    """Where a statement's last line ends, counting comments below it that are indented further."""
    depth = len(source.indent(statement.lineno))
    line = source.position(source.span(statement).end)[0]
    last = source.position(len(source.text))[0]
    for below in range(line + 1, last + 1):
        text = source.slice(source.line_span(below)).strip()
        if text.startswith("#") and len(source.indent(below)) > depth:
            line = below
        elif text:
            break
    return source.line_span(line).end


def replace_simple(source: Source, statement: ast.stmt, lines: Sequence[str]) -> Edit:
    """Put lines in place of a simple statement. Its comment ends the first of them.

    Where the statement shares its line, the new lines must be simple statements too.
    """
    span = source.span(statement)
    if not stands_alone(source, statement):
        return Edit(span, "; ".join(lines))
    comment = re.sub(r"^\s*;", "", source.text[span.end : with_comment(source, statement).end])
    return replace_statement(source, statement, [lines[0] + comment.rstrip(), *lines[1:]])


def remove(
    source: Source, statement: ast.stmt, block: Sequence[ast.stmt], moved: Span | None = None
) -> Edit:
    """Take a statement out of its block. Its comments stay, but for those in a part that moved."""
    if len(block) == 1 or not stands_alone(source, statement):
        return Edit(source.span(statement), "pass")
    span = with_comment(source, statement)
    gone = source.comments(moved) if moved else []
    if comments := [comment[1] for comment in source.comments(span) if comment not in gone]:
        return Edit(span, render(source, comments, source.indent(statement.lineno), span.start))
    return delete_statement(source, statement)


def cut(source: Source, definition: ast.stmt) -> Edit:
    """Take out a definition that moves elsewhere, with the blank lines below it."""
    line = source.position(block_end(source, definition))[0] + 1
    while not source.slice(source.line_span(line)).strip():
        line += 1
    return Edit(Span(source.line_span(definition.lineno).start, source.line_span(line).start), "")
