"""The conditions under which batched code may run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.graph import Axis, info
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace.recorder import Recorder

_TYPES = {Kind.TENSOR: "torch.Tensor", Kind.INT: "builtins.int", Kind.FLOAT: "builtins.float"}


@dataclass(frozen=True)
class Checks:
    # What the source does not show. If one of these fails, the loop has to run.
    types: tuple[str, ...]
    others: tuple[str, ...]
    trips: tuple[str, ...]  # If one of these fails, the loop would have done nothing.
    advice: str  # How the source could show the facts.

    @property
    def facts(self) -> tuple[str, ...]:
        return self.types + self.others

    @property
    def guard(self) -> tuple[str, ...]:
        """All of them, each before those that might raise without it."""
        return self.types + self.trips + self.others


def checks_for(record: Recorder, code: Code) -> Checks:
    site = record.site
    facts = tuple(_type_checks(site))
    _note_empty_vectors(record)
    trips = [_positive(site, step) for step in site.needs_positive if not site.never_empty]
    effects = [
        n for n in record.graph.nodes if g.operation(n) in (g.STORE, g.SUM_OVER, g.STACK_OVER)
    ]
    for axis in site.needs_trips - set(record.axes):
        assert isinstance(axis, Axis)
        raise Refusal("the new code would fail if no trip passed its condition")
    for axis in record.axes:
        length = axis.count if axis.stop is None else axis.stop - axis.start
        needed = length - 1 if axis in site.needs_trips else length
        if axis in site.never_empty or site.proves(needed, running=False):
            continue
        if axis not in site.needs_trips and not _mentions(code, length):
            continue  # Slices that are counted from the ends just come out empty.
        around_all = all(
            axis in (*info(e).loops, *info(e).over)
            for e in effects
            if not info(e).axes or g.operation(e) == g.STORE
        )
        builds_tensor = any(info(effect).spelling == "tensor" for effect in effects)
        late = any(
            info(n).name in map(str, length.atoms())
            for n in record.graph.nodes
            if g.operation(n) == g.ASSIGN
        )
        if late or ((builds_tensor or not around_all) and not (facts and not site.bold)):
            raise Refusal(f"the new code would fail if the loop over `{axis.name}` made no trips")
        trips.append(_positive(site, length))
    checked = [f"`{text}`" for text, found in site.operands.items() if found.checked]
    advice = f"annotating {' and '.join(checked)}" if checked else ""
    return Checks(facts, tuple(site.assumptions), tuple(dict.fromkeys(trips)), advice)


def _mentions(code: Code, length: Size) -> bool:
    """Whether the new code uses a bound that has to do with a length."""
    sizes: list[Any] = []
    for node in code.graph.nodes:
        fx.node.map_aggregate((node.args, node.kwargs), sizes.append)
    atoms = {atom for size in sizes if isinstance(size, Size) for atom in size.atoms()}
    return length.constant is not None or not atoms.isdisjoint(length.atoms())


def _type_checks(site: Site) -> list[str]:
    checks = []
    for text, found in site.operands.items():
        if found.checked:
            types = [site.spell(dotted) for kind, dotted in _TYPES.items() if kind in found.kind]
            listed = types[0] if len(types) == 1 else f"({', '.join(types)})"
            checks.append(f"{site.spell('builtins.isinstance')}({text}, {listed})")
        if found.rank is not None:
            checks.append(f"{text}.ndim == {found.rank}")
    return checks


def _note_empty_vectors(record: Recorder) -> None:
    """`torch.tensor([])` often stands for no rows of a table, and has too few dims to be sliced as one."""
    site = record.site
    for node in record.graph.nodes:
        found = (
            site.operands.get(info(g.operand(node)).spelling)
            if g.operation(node) in (g.LOAD, g.STORE)
            else None
        )
        if (
            found
            and found.rank is None
            and found.declared.shape.rest
            and len(found.declared.shape.dims) < 2
        ):
            if len(record.fact(node.args[0]).shape.dims) > 1 or len(g.indices(node)) > 1:
                site.needs_trips.update(g.axes_of(g.indices(node)[0]))


def _positive(site: Site, size: Size) -> str:
    for _ in site.definitions:  # One may be made of another.
        size = size.substitute(site.definitions.get)
    below = Size(tuple(term for term in size.terms if term[1] < 0))
    return f"{size - below} > {-below}"
