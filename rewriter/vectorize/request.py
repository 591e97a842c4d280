"""What the rule sends to the worker, and what comes back. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass

from rewriter.rules import Finding, Skip
from rewriter.source.text import Source, Span

FUNCTION = "rewriter.vectorize.service:vectorize"
Reply = Finding | Skip


@dataclass(frozen=True)
class Request:
    source: Source  # Its path is absolute, since the worker runs in another folder.
    project: int  # Changes whenever other files may have changed.
    span: Span  # Of the candidate.
    unsafe: bool
