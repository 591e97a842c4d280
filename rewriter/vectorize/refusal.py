"""Why a loop stays. Imports no torch."""

from __future__ import annotations

import ast

from rewriter.rules import Skip
from rewriter.source.text import Source, Span

_LONGEST_QUOTE = 48


class Refusal(Exception):
    """A reason for the user, and the code that it is about."""

    def __init__(self, reason: str, at: ast.expr | ast.stmt | None = None) -> None:
        super().__init__(reason)
        self.at = at

    def skip(self, source: Source, candidate: ast.expr | ast.stmt) -> Skip:
        return Skip(headline(source, self.at or candidate), f"the loop stays: {self}")


class NeedsFacts(Refusal):
    """Plain broadcasting would need a rank or dtype that the source does not show."""


def quote(node: ast.AST | None) -> str:
    text = ast.unparse(node).partition("\n")[0] if node else "a value"
    return f"`{text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + '...'}`"


def headline(source: Source, node: ast.expr | ast.stmt) -> Span:
    """The part of a node that is on its first line."""
    span = source.span(node)
    return Span(span.start, min(span.end, source.line_span(node.lineno).end))
