"""A file's text, and the mapping between syntax nodes, offsets and lines."""

from __future__ import annotations

import ast
import bisect
import io
import re
import tokenize
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# Python ends lines at these only; `str.splitlines` also splits at form feeds and U+2028.
LINE_END = re.compile(r"\r\n|\r|\n")
Located = ast.expr | ast.stmt | ast.arg | ast.keyword | ast.alias | ast.excepthandler


@dataclass(frozen=True, order=True)
class Span:
    """A half-open range of character offsets."""

    start: int
    end: int


@dataclass(frozen=True)
class Source:
    """Decoded text with its line ends as saved, so that encoding it gives back the same bytes."""

    text: str
    path: Path | None = None
    encoding: str = "utf-8"

    @classmethod
    def decode(cls, data: bytes, path: Path | None = None) -> Source:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return cls(data.decode(encoding), path, encoding)

    def encode(self) -> bytes:
        return self.text.encode(self.encoding)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in LINE_END.finditer(self.text))]

    def line_span(self, line: int) -> Span:
        """Where a line, counted from 1, lies. Its line end is left out."""
        start = self._line_starts[line - 1]
        end = LINE_END.search(self.text, start)
        return Span(start, end.start() if end else len(self.text))

    def offset(self, line: int, column: int) -> int:
        """The offset of an `ast` position, whose column counts UTF-8 bytes."""
        start = self._line_starts[line - 1]
        before = self.text[start : start + column]
        return start + (column if before.isascii() else len(before.encode()[:column].decode()))

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both counted from 1."""
        line = bisect.bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def span(self, node: Located) -> Span:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self.offset(node.lineno, node.col_offset)
        return Span(start, self.offset(node.end_lineno, node.end_col_offset))

    def slice(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def segment(self, node: Located) -> str:
        """The node as its author wrote it, without parentheses around it."""
        return self.slice(self.span(node))

    def indent(self, line: int) -> str:
        text = self.slice(self.line_span(line)).lstrip("\f")
        return text[: len(text) - len(text.lstrip(" \t"))]

    def newline(self, offset: int) -> str:
        """The line end in use at an offset."""
        found = LINE_END.search(self.text, offset) or LINE_END.search(self.text)
        return found.group() if found else "\n"

    @cached_property
    def indent_unit(self) -> str:
        """One level of indentation, as the first top-level block has it."""
        block = r"^(?:def|class|if|for|with|while|try)\b.*:[ \t]*(?:#.*)?[\r\n]+([ \t]+)\S"
        found = re.search(block, self.text, re.MULTILINE)
        return found[1] if found else "    "

    def comments(self, span: Span) -> list[tuple[int, str]]:
        """The line and text of each comment in a span of whole statements or expressions."""
        text = self.slice(span)
        if "#" not in text:
            return []
        # Inside brackets the tokenizer ignores indentation, so any fragment will do.
        lines = io.StringIO(f"({text}\n)", newline=None)
        first = self.position(span.start)[0]
        return [
            (first + token.start[0] - 1, token.string.rstrip())
            for token in tokenize.generate_tokens(lines.readline)
            if token.type == tokenize.COMMENT
        ]
