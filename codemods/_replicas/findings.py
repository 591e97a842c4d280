"""What the two replica rules share: the walk over a file's modules, and the form of a finding."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rewriter.analysis.classes import Class
from rewriter.analysis.module import Module
from rewriter.analysis.project import UnreadableProject
from rewriter.analysis.replicas.members import Unfixable
from rewriter.analysis.replicas.uses import How, Use
from rewriter.rules import Finding, Grade, Note, Skip
from rewriter.source.edits import Edit
from rewriter.source.text import Span

DEVICE_ERROR = '"Expected all tensors to be on the same device"'


@dataclass(frozen=True)
class Rewrite:
    edits: list[Edit]
    caveat: str | None  # What it may change, which makes it unsafe.


def in_modules(
    module: Module, find: Callable[[Class], Iterable[Finding]]
) -> Iterator[Finding | Skip]:
    """Run a search over each class of a file that derives from `nn.Module`."""
    if "class " not in module.source.text:
        return
    for node in module.examine(module.nodes(ast.ClassDef)):
        cls = Class.at(module, node)
        try:
            yield from list(_one_removal(find(cls))) if cls.is_module else ()
        except UnreadableProject as error:
            yield Skip(module.source.span(node), str(error))


def _one_removal(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Two fixes that each remove a statement could empty a block, so one waits for a round."""
    removed = False
    for found in findings:
        removes = found.grade is Grade.SAFE and any(e.text[:1] in ("", "#") for e in found.edits)
        if not (removes and removed):
            yield found
        removed |= removes


def finding(
    span: Span, fault: str, notes: Iterable[Note], rewrite: Callable[[], Rewrite], remedy: str
) -> Finding:
    """A finding with the rewrite's edits, or else with its obstacle and the remedy."""
    try:
        done = rewrite()
    except Unfixable as obstacle:
        message = f"{fault}. No fix is offered, as {obstacle}: {remedy}"
        return Finding(span, message, Grade.REPORT, notes=tuple(notes))
    message, grade = (
        (f"{fault}. After the fix, {done.caveat}", Grade.UNSAFE)
        if done.caveat
        else (fault, Grade.SAFE)
    )
    return Finding(span, message, grade, tuple(done.edits), notes=tuple(notes))


def places(module: Module, uses: Iterable[Use]) -> list[Note]:
    """Where this file stores an attribute, and where it calls or reads it."""
    texts = {How.ASSIGN: "it is stored here", How.CALL: "it is called here"}
    return [
        Note(module.source.span(use.node), texts.get(use.how, "it is used here"))
        for use in uses
        if use.module is module and (use.owner or getattr(use.node, "attr", "") != "forward")
    ]
