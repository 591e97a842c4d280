"""The `torchmend` command."""

import difflib
import gc
import re
from pathlib import Path
from typing import Annotated

import typer

import codemods
from rewriter.cli.run import Mode, run
from rewriter.engine import Engine
from rewriter.rules import Rule
from rewriter.worker.client import Worker

app = typer.Typer(
    help="Put tensors on the right device, make modules safe to replicate, and vectorize loops.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", device):
        raise typer.BadParameter(f"{device!r} is not one of auto, cpu, cuda, cuda:N and mps")
    return device


Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Files, or folders to search.", readable=False),
]
Select = Annotated[
    list[str] | None, typer.Option(metavar="RULES", help="Run only these, separated by commas.")
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="RULES", help="Do not run these.")]
Device = Annotated[
    str,
    typer.Option(
        metavar="auto|cpu|cuda[:N]|mps",
        help="Where loop rewrites are verified; auto takes a GPU if there is one.",
        callback=_check_device,
    ),
]
Unsafe = Annotated[
    bool, typer.Option("--unsafe-fixes", help="Also make fixes that rest on a stated assumption.")
]
ExplainSkips = Annotated[
    bool, typer.Option("--explain-skips", help="Say why each candidate was left alone.")
]


@app.command()
def fix(
    paths: Paths,
    apply: Annotated[bool, typer.Option("--apply", help="Write the files in place.")] = False,
    select: Select = None,
    ignore: Ignore = None,
    device: Device = "auto",
    unsafe_fixes: Unsafe = False,
    explain_skips: ExplainSkips = False,
) -> None:
    """Print the fixes as a diff, or write them with --apply.

    Exits with 0 if there is nothing to do or --apply wrote what it could, 1 if a diff or findings
    were printed, and 2 after an error.
    """
    engine = Engine(_chosen(select, ignore), Worker(device), unsafe_fixes)
    raise typer.Exit(run(engine, paths, Mode.APPLY if apply else Mode.DIFF, explain_skips))


@app.command()
def check(
    paths: Paths,
    select: Select = None,
    ignore: Ignore = None,
    device: Device = "auto",
    explain_skips: ExplainSkips = False,
) -> None:
    """List the findings, and change nothing.

    Exits with 0 if there are none, 1 if there are some, and 2 after an error.
    """
    engine = Engine(_chosen(select, ignore), Worker(device))
    raise typer.Exit(run(engine, paths, Mode.CHECK, explain_skips))


@app.command()
def explain(rule: Annotated[str | None, typer.Argument(help="A rule's name.")] = None) -> None:
    """Say what a rule finds and how it fixes that. With no name, list the rules."""
    rules = codemods.discover()
    if rule is not None:
        typer.echo(f"{rule}\n\n{_named(rule, rules, 'RULE').doc.strip()}")
        return
    for each in rules:
        typer.echo(f"{each.name:<18}{each.doc.strip().splitlines()[0]}")


def _named(name: str, rules: list[Rule], hint: str) -> Rule:
    by_name = {rule.name: rule for rule in rules}
    if name in by_name:
        return by_name[name]
    near = difflib.get_close_matches(name, by_name, n=1)
    advice = f"Did you mean {near[0]}?" if near else f"The rules are {', '.join(by_name)}."
    raise typer.BadParameter(f"there is no rule {name!r}. {advice}", param_hint=hint)


def _chosen(select: list[str] | None, ignore: list[str] | None) -> list[Rule]:
    rules = codemods.discover()

    def listed(values: list[str], option: str) -> list[Rule]:
        return [_named(name.strip(), rules, option) for name in ",".join(values).split(",")]

    selected = listed(select, "--select") if select else rules
    ignored = listed(ignore, "--ignore") if ignore else []
    return [rule for rule in rules if rule in selected and rule not in ignored]


def main() -> None:
    # Syntax trees are many objects that live long, and the collector would scan them often.
    gc.set_threshold(100_000, 50, 100)
    app(prog_name="torchmend")
