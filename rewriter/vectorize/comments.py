"""Carries the user's comments over to the new lines."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from rewriter.source.text import Source, Span
from rewriter.vectorize.emit import Line


def with_comments(
    source: Source, lines: list[Line], spans: Iterable[Span], width: int
) -> list[Line]:
    """Each comment in the spans goes with the new line that comes from its line, or the next."""
    lines = list(lines)
    for number, comment in sorted({found for span in spans for found in source.comments(span)}):
        follows_code = not source.slice(source.line_span(number)).lstrip().startswith("#")
        same = [k for k, line in enumerate(lines) if line.first <= number <= line.last]
        text = f"{lines[same[-1]].text}  {comment}" if follows_code and same else None
        if text and len(text) <= width and "#" not in lines[same[-1]].text:
            lines[same[-1]] = replace(lines[same[-1]], text=text)
        else:
            _insert(lines, number, comment)
    return lines


def _insert(lines: list[Line], number: int, comment: str) -> None:
    place = next((k for k, line in enumerate(lines) if line.last >= number), None)
    if place is None:
        lines.append(Line(comment))
        return
    text = lines[place].text
    lines.insert(place, Line(text[: len(text) - len(text.lstrip("\t"))] + comment))
