"""Edits to whole statements, which follow the file's indentation and line ends."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from rewriter.source.edits import Edit
from rewriter.source.text import Source, Span


def with_comment(source: Source, statement: ast.stmt) -> Span:
    """The statement's span, with the comment that ends its last line."""
    span = source.span(statement)
    rest = source.text[span.end : source.line_span(source.position(span.end)[0]).end]
    return Span(span.start, span.end + len(rest)) if re.fullmatch(r"[\s;]*(#.*)?", rest) else span


def stands_alone(source: Source, statement: ast.stmt) -> bool:
    """Whether the statement shares its lines with no header and no other statement."""
    span = with_comment(source, statement)
    before = source.text[source.line_span(statement.lineno).start : span.start]
    return not before.strip() and span.end == source.line_span(source.position(span.end)[0]).end


def render(source: Source, lines: Sequence[str], indent: str, offset: int) -> str:
    """Join lines for use at `offset`, which is already indented by `indent`.

    Each leading tab of a line stands for one more level of the file's own indentation.
    """
    rendered = []
    for line in lines:
        code = line.lstrip("\t")
        rendered.append(
            indent + source.indent_unit * (len(line) - len(code)) + code if code else ""
        )
    return source.newline(offset).join(rendered).removeprefix(indent)


def replace_statement(source: Source, statement: ast.stmt, lines: Sequence[str]) -> Edit:
    """Put lines (see `render`) in place of a statement that stands alone, and of its comment."""
    span = with_comment(source, statement)
    return Edit(span, render(source, lines, source.indent(statement.lineno), span.start))


def delete_statement(source: Source, statement: ast.stmt) -> Edit:
    """Remove the lines of a statement that stands alone. Its block must hold another one."""
    end = with_comment(source, statement).end
    end = min(end + len(source.newline(end)), len(source.text))
    return Edit(Span(source.line_span(statement.lineno).start, end), "")
