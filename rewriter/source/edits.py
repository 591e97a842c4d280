"""Edits are spliced into the text, so every character outside them is kept."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rewriter.source.text import Source, Span


@dataclass(frozen=True, order=True)
class Edit:
    span: Span
    text: str

    @classmethod
    def insert(cls, offset: int, text: str) -> Edit:
        return cls(Span(offset, offset), text)

    def clashes(self, other: Edit) -> bool:
        """Whether the two cannot both be applied. Equal edits can: they count as one."""
        a, b = self.span, other.span
        return self != other and (a == b or (a.start < b.end and b.start < a.end))


def apply(source: Source, edits: Iterable[Edit]) -> Source:
    pieces, done = [], 0
    for edit in sorted(set(edits)):
        if edit.span.start < done:
            raise ValueError(f"edits overlap on line {source.position(edit.span.start)[0]}")
        pieces += [source.text[done : edit.span.start], edit.text]
        done = edit.span.end
    return replace(source, text="".join(pieces) + source.text[done:])


def offset_before(offset: int, edits: Iterable[Edit]) -> int:
    """Where an offset in the edited text was before. New text maps to the start of its edit."""
    growth = 0
    for edit in sorted(set(edits)):
        start = edit.span.start + growth
        if offset < start:
            break
        if offset < start + len(edit.text):
            return edit.span.start
        growth += len(edit.text) - (edit.span.end - edit.span.start)
    return offset - growth
