"""Everything that depends on whether output goes to a terminal."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import typer

if TYPE_CHECKING:
    import rich.progress

_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_SECONDS_BEFORE_BAR = 1.0


def print_line(
    text: str, *, err: bool = False, colour: str | None = None, bold: bool = False
) -> None:
    """Print one line. Control characters from users' files and paths are shown, not obeyed."""
    shown = _escaped(text)
    if (colour or bold) and not os.environ.get("NO_COLOR"):
        shown = typer.style(shown, fg=colour, bold=bold or None)
    typer.echo(shown, err=err)


def _escaped(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def print_diff(lines: Iterable[bytes]) -> None:
    """Exact bytes for a pipe or file, and coloured text for a terminal."""
    if not sys.stdout.isatty():
        typer.echo(b"".join(lines), nl=False)
        return
    for number, line in enumerate(b"".join(lines).splitlines()):
        text, is_header = line.decode(errors="replace"), number < 2
        print_line(text, colour=None if is_header else _DIFF_COLOURS.get(text[:1]), bold=is_header)


class Progress:
    """A bar on a terminal's standard error, which appears once the run has turned out long."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._name = total, -1, ""
        self._bar: rich.progress.Progress | None = None
        self._timer = threading.Timer(_SECONDS_BEFORE_BAR, self._show)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._bar:
            self._bar.stop()

    def start(self, name: str) -> None:
        """Move on to the next file."""
        self._done, self._name = self._done + 1, _escaped(name)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._name)

    def _show(self) -> None:
        from rich import console, progress  # Slow to import, and short runs never need it.

        bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(self._name, total=self._total, completed=self._done)
        bar.start()
        self._bar = bar
