"""What a rule is given, and what it hands back."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rewriter.analysis.module import Module
from rewriter.source.edits import Edit
from rewriter.source.text import Span
from rewriter.worker.client import Worker

BY_ANALYSIS = "by analysis of the source; not run"


class Grade(enum.StrEnum):
    SAFE = "safe"
    GUARDED = "guarded"
    UNSAFE = "unsafe"
    REPORT = "report"


@dataclass(frozen=True)
class Note:
    """A second place that explains a finding."""

    span: Span
    text: str


@dataclass(frozen=True)
class Finding:
    """A fault, with edits that are applied together or not at all.

    Earlier rules may have moved lines, so messages hold no line numbers: the engine maps the
    spans back to the text that the user has.
    """

    span: Span
    message: str
    grade: Grade
    edits: tuple[Edit, ...] = ()
    evidence: str = BY_ANALYSIS
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Skip:
    """Code that looked like a match and is left alone, with the reason."""

    span: Span
    reason: str
    # A rewrite existed but the verifier did not pass it, which users hear of without asking.
    unverified: bool = False


@dataclass(frozen=True)
class Context:
    module: Module
    worker: Worker
    unsafe: bool = False


@dataclass(frozen=True)
class Rule:
    name: str
    order: int  # Lower runs first, and later rules see its edits.
    find: Callable[[Context], Iterable[Finding | Skip]]
    doc: str
