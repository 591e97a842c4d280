"""One run of `fix` or `check` over the paths that the user named."""

from __future__ import annotations

import enum
import os
import stat
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from rewriter.cli.report import Report
from rewriter.cli.terminal import Progress, print_diff
from rewriter.engine import Engine, MendError, Outcome
from rewriter.source.diff import unified_diff
from rewriter.source.files import python_files, replace_contents
from rewriter.source.text import Source

MAX_FILE_BYTES = 10_000_000


class Mode(enum.Enum):
    CHECK = enum.auto()
    DIFF = enum.auto()
    APPLY = enum.auto()


def run(engine: Engine, paths: Iterable[Path], mode: Mode, explain_skips: bool) -> int:
    """Handle every file that can be handled, and return the exit status."""
    report = Report(explain_skips)
    files = _collect(paths, report)
    results: list[tuple[Path, bytes, Outcome]] = []
    with closing(engine.worker), Progress(len(files)) as progress:
        for path in files:
            progress.start(path.name)
            try:
                data = path.read_bytes()
                outcome = engine.mend(Source.decode(data, path))
            except (MendError, OSError, SyntaxError, UnicodeError) as error:
                report.error(path, error)
                continue
            if outcome.fixed or outcome.unfixed or outcome.skipped:
                results.append((path, data, outcome))
    # Nothing is written until all is read, so that `--apply` writes just what the diff shows.
    for path, data, outcome in results:
        if outcome.fixed and mode == Mode.DIFF:
            print_diff(unified_diff(_diff_name(path), data, outcome.after.encode()))
        elif outcome.fixed and mode == Mode.APPLY:
            try:
                replace_contents(path, data, outcome.after.encode())
            except OSError as error:
                report.error(path, error)
                continue
        report.add(path, outcome)
    if mode == Mode.CHECK:
        report.print_findings(len(files))
    else:
        report.print_summary(len(files), applied=mode == Mode.APPLY)
    if report.failed:
        return 2
    return int(report.has_findings and mode != Mode.APPLY)


def _collect(paths: Iterable[Path], report: Report) -> list[Path]:
    """Each file once, however many of the paths lead to it."""
    files: dict[Path, Path] = {}
    for named in paths:
        found: Iterable[Path] = [named]
        if os.path.isdir(named):  # noqa: PTH112 - `Path.is_dir` raises where access is denied.
            below = python_files(named, lambda error: report.error(Path(error.filename), error))
            # A link met on the way may lead out of the folder that the user named.
            found = (path for path in below if not path.is_symlink())
        for path in found:
            try:
                _require_python_file(path)
            except (MendError, OSError) as error:
                report.error(path, error)
            else:
                files.setdefault(path.resolve(), path)
    return list(files.values())


def _require_python_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise MendError("not a regular file")
    if path.suffix == ".ipynb":  # JSON often parses as Python, and would pass as a clean file.
        raise MendError("notebooks are not supported")
    if status.st_size > MAX_FILE_BYTES:
        raise MendError(f"larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB")


def _diff_name(path: Path) -> str:
    """The path as `git apply` wants it: from the top of the repository, or else from here."""
    target, here = path.resolve(), Path.cwd()
    tops = (folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git"))
    base = next(tops, here)
    return target.relative_to(base if target.is_relative_to(base) else target.anchor).as_posix()
