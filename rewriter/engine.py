"""Text and settings in, findings and new text out. Reads and writes no file of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from rewriter.analysis.module import Module
from rewriter.analysis.project import Projects
from rewriter.rules import Context, Finding, Grade, Note, Rule, Skip
from rewriter.source.edits import Edit, apply, offset_before
from rewriter.source.text import Source, Span
from rewriter.worker.client import Worker, WorkerUnavailable

# One fix can uncover another, and fixes at one place take a round each, so rules run until
# nothing changes. Real files settle in a few.
_MAX_ROUNDS = 200
_Result = TypeVar("_Result", bound=Finding | Skip)


class MendError(Exception):
    """A file could not be handled, and must be left as it is."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


@dataclass
class Outcome:
    """Results by rule name. Their spans refer to `before`."""

    before: Source
    after: Source
    fixed: list[tuple[str, Finding]] = field(default_factory=list)
    unfixed: list[tuple[str, Finding]] = field(default_factory=list)
    skipped: list[tuple[str, Skip]] = field(default_factory=list)


@dataclass
class Engine:
    rules: Sequence[Rule]
    worker: Worker
    unsafe: bool = False
    projects: Projects = field(default_factory=Projects)

    def mend(self, source: Source) -> Outcome:
        """Run the rules over one file. Raises `MendError`."""
        run = _Run(self, source)
        unsettled = 0  # Rules that have yet to see the newest text.
        for turn in range(_MAX_ROUNDS * len(self.rules)):
            if turn >= len(self.rules) and not unsettled:
                return run.outcome()
            changed = run.step(self.rules[turn % len(self.rules)])
            unsettled = len(self.rules) if changed else max(unsettled - 1, 0)
        if unsettled:
            raise MendError("the fixes do not settle, which is a bug in torchmend")
        return run.outcome()


class _Run:
    """One file on its way through the rules."""

    def __init__(self, engine: Engine, source: Source) -> None:
        self._engine = engine
        self._before = source
        self._history: list[list[Edit]] = []
        self._fixed: list[tuple[str, Finding]] = []
        self._left: dict[str, list[Finding | Skip]] = {}
        try:
            self._module = engine.projects.open(source)
        except SyntaxError as error:
            raise MendError(f"cannot parse: {error.msg}", error.lineno) from error
        except (ValueError, RecursionError, MemoryError) as error:
            raise MendError(f"cannot parse: {error or 'it is nested too deeply'}") from error

    def step(self, rule: Rule) -> bool:
        """Apply what one rule finds in the newest text, and say whether that changed it."""
        edits: list[Edit] = []
        earlier = self._left.get(rule.name, [])
        left: list[Finding | Skip] = []
        for result in self._find(rule):
            if isinstance(result, Skip) and self._is_new_text(result.span):
                # A reason that quotes our own code would only puzzle: the first one still holds.
                left += [old for old in earlier if isinstance(old, Skip)]
            elif isinstance(result, Skip) or not self._wanted(result):
                left.append(self._located(result))
            elif not any(new.clashes(old) for new in result.edits for old in edits):
                edits += result.edits  # One that clashes is found again in the next round.
                self._fixed.append((rule.name, self._located(result)))
        self._left[rule.name] = list(dict.fromkeys(left))
        if edits:
            self._module = self._edited(rule, edits)
            self._history.append(edits)
        return bool(edits)

    def outcome(self) -> Outcome:
        left = [(name, result) for name, results in self._left.items() for result in results]
        left.sort(key=lambda pair: pair[1].span)
        return Outcome(
            self._before,
            self._module.source,
            fixed=sorted(self._fixed, key=lambda pair: pair[1].span),
            unfixed=[(name, result) for name, result in left if isinstance(result, Finding)],
            skipped=[(name, result) for name, result in left if isinstance(result, Skip)],
        )

    def _wanted(self, finding: Finding) -> bool:
        return bool(finding.edits) and (finding.grade != Grade.UNSAFE or self._engine.unsafe)

    def _find(self, rule: Rule) -> list[Finding | Skip]:
        self._module.focus = None
        try:
            return list(rule.find(Context(self._module, self._engine.worker, self._engine.unsafe)))
        except WorkerUnavailable as error:
            raise MendError(str(error), self._focus_line()) from error
        except Exception as error:
            cause = f"rule {rule.name} crashed: {type(error).__name__}: {error}"
            raise MendError(cause, self._focus_line()) from error

    def _focus_line(self) -> int:
        focus = self._module.focus
        return self._line(self._module.source.span(focus).start) if focus else 1

    def _edited(self, rule: Rule, edits: list[Edit]) -> Module:
        try:
            source = apply(self._module.source, edits)
            source.encode()
            return self._engine.projects.open(source)
        except (SyntaxError, ValueError) as error:
            cause = f"rule {rule.name} made an invalid edit: {error}"
            raise MendError(cause, self._line(edits[0].span.start)) from error

    def _line(self, offset: int) -> int:
        return self._before.position(self._original(Span(offset, offset)).start)[0]

    def _original(self, span: Span) -> Span:
        for edits in reversed(self._history):
            span = Span(offset_before(span.start, edits), offset_before(span.end, edits))
        return span

    def _is_new_text(self, span: Span) -> bool:
        first, second = (self._original(Span(at, at)).start for at in (span.start, span.start + 1))
        return first == second

    def _located(self, result: _Result) -> _Result:
        changes: dict[str, Any] = {"span": self._original(result.span)}
        if isinstance(result, Finding):
            changes["notes"] = tuple(Note(self._original(n.span), n.text) for n in result.notes)
        return replace(result, **changes)
