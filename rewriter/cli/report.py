"""The findings, errors and closing summary of a run, as text."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from rewriter.cli.terminal import print_line
from rewriter.engine import MendError, Outcome
from rewriter.rules import Finding, Grade
from rewriter.source.text import Source, Span

_NOT_FIXED = {
    Grade.UNSAFE: "not fixed: --unsafe-fixes would write it",
    Grade.REPORT: "not fixed: it needs a change by hand",
}


@dataclass(frozen=True)
class _Entry:
    path: Path
    source: Source
    rule: str
    span: Span
    message: str
    details: tuple[str, ...] = ()

    def print(self, err: bool) -> None:
        line, column = self.source.position(self.span.start)
        print_line(f"{self.path}:{line}:{column}: {self.rule}: {self.message}", err=err)
        for detail in self.details:
            print_line(f"    {detail}", err=err)


@dataclass
class Report:
    explain_skips: bool
    _fixed: list[_Entry] = field(default_factory=list)
    _unfixed: list[_Entry] = field(default_factory=list)
    _skipped: list[_Entry] = field(default_factory=list)
    _unexplained: int = 0
    _errors: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self._errors)

    @property
    def has_findings(self) -> bool:
        return bool(self._fixed or self._unfixed)

    def add(self, path: Path, outcome: Outcome) -> None:
        source = outcome.before

        def entry(rule: str, finding: Finding, status: str) -> _Entry:
            notes = (f"line {source.position(n.span.start)[0]}: {n.text}" for n in finding.notes)
            return _Entry(path, source, rule, finding.span, finding.message, (*notes, status))

        self._fixed += [entry(r, f, f"{f.grade} fix, {f.evidence}") for r, f in outcome.fixed]
        self._unfixed += [entry(r, f, _NOT_FIXED[f.grade]) for r, f in outcome.unfixed]
        for rule, skip in outcome.skipped:
            if skip.unverified or self.explain_skips:
                self._skipped.append(_Entry(path, source, rule, skip.span, skip.reason))
            else:
                self._unexplained += 1

    def error(self, path: Path, error: Exception) -> None:
        line, cause = None, str(error)
        if isinstance(error, MendError):
            line = error.line
        elif isinstance(error, OSError):
            cause = error.strerror or cause
        elif isinstance(error, UnicodeDecodeError):
            line = error.object.count(b"\n", 0, error.start) + 1
            cause = f"not valid {error.encoding}, and no coding line names another encoding"
        elif isinstance(error, SyntaxError):  # From the coding line, which is among the first two.
            line = 1
        self._errors.append(f"{path}{f':{line}' if line else ''}: error: {cause}")

    def print_findings(self, files: int) -> None:
        """For `check`: findings on standard output, and the rest on standard error."""
        findings = sorted([*self._fixed, *self._unfixed], key=lambda e: (e.path, e.span))
        for entry in findings:
            entry.print(err=False)
        _section("Left alone", self._skipped)
        totals = f"{_count(len(findings), 'finding')} in {_count(files, 'file')}"
        self._close(totals + (f"; `torchmend fix` fixes {len(self._fixed)}." if findings else "."))

    def print_summary(self, files: int, applied: bool) -> None:
        """For `fix`: all on standard error, so that standard output is the diff alone."""
        _section("Fixed" if applied else "In the diff", self._fixed)
        _section("Not fixed", self._unfixed)
        _section("Left alone", self._skipped)
        totals = f"Nothing to fix in {_count(files, 'file')}."
        if self._fixed:
            changed = len({entry.path for entry in self._fixed})
            counts = Counter(entry.rule for entry in self._fixed).most_common()
            by_rule = ", ".join(f"{number} {rule}" for rule, number in counts)
            verb, advice = ("Fixed", "") if applied else ("Would fix", " --apply writes them.")
            totals = f"{verb} {by_rule} in {changed} of {_count(files, 'file')}.{advice}"
        elif self._unfixed or self._errors:
            totals = f"No fixes in {_count(files, 'file')}."
        self._close(totals + (f" {len(self._unfixed)} not fixed." if self._unfixed else ""))

    def _close(self, totals: str) -> None:
        for error in self._errors:
            print_line(error, err=True, colour="red")
        if self._unexplained:
            totals += f" {_count(self._unexplained, 'candidate')} left; --explain-skips says why."
        if self._errors:
            totals += f" {_count(len(self._errors), 'error')}: those files are unchanged."
        print_line(totals, err=True, bold=True)


def _section(title: str, entries: list[_Entry]) -> None:
    if entries:
        print_line("", err=True)
        print_line(f"{title}:", err=True, bold=True)
    for entry in entries:
        entry.print(err=True)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
