"""The conditions under which batched code may run."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.demands import Demands
from rewriter.vectorize.graph import Axis, info, shown
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.render import render_operand
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace.recorder import Recorder

_TYPES = {Kind.TENSOR: "torch.Tensor", Kind.INT: "builtins.int", Kind.FLOAT: "builtins.float"}
_NEED_ELEMENTS = {"amax", "amin", "argmax", "argmin", "max", "min"}
_NEED_POSITIVE = {"python.log", "python.log2", "python.log10", "python.sqrt"}


@dataclass(frozen=True)
class Checks:
    # What the source does not show. If one of these fails, the loop has to run.
    types: tuple[str, ...]
    others: tuple[str, ...]
    trips: tuple[str, ...]  # If one of these fails, the loop would have done nothing.

    @property
    def facts(self) -> tuple[str, ...]:
        return self.types + self.others

    @property
    def guard(self) -> tuple[str, ...]:
        """All of them, each before those that might raise without it."""
        return self.types + self.trips + self.others


def checks_for(record: Recorder, code: Code) -> Checks:
    site, types = record.site, _type_checks(record.site)
    if not site.needs_trips.issubset(record.axes):
        raise Refusal("the new code would fail if no trip passed its condition")
    trips = []
    for axis in (axis for axis in record.axes if axis not in site.never_empty):
        sizes = [axis.step] if axis.step in site.needs_positive else []
        sizes += [_length(axis)] if _needs_a_test(site, code, axis) else []
        # Where the loop stays as the `else`, it also covers the case of no trips.
        covered = (types and not site.bold) or _only_skips_work(record, axis)
        computed_later = {info(node).name for node in record.nodes(g.ASSIGN)}
        if sizes and not (covered and computed_later.isdisjoint(_length(axis).atoms())):
            raise Refusal(f"the new code would fail if the loop over `{axis.name}` made no trips")
        trips += [_positive(site, size) for size in sizes]
    others = tuple(_without_definitions(site, condition) for condition in site.assumptions)
    return Checks(types, others, tuple(dict.fromkeys(trips)))


def _without_definitions(site: Site, condition: str) -> str:
    """A check comes before the lines that give names to bounds."""
    for name, size in reversed(site.definitions.items()):
        condition = re.sub(rf"(?<![\w.]){name}\b", render_operand(size), condition)
    return condition


def _length(axis: Axis) -> Size:
    """Positive just where the axis has trips."""
    return axis.count if axis.stop is None else axis.stop - axis.start


def _needs_a_test(site: Site, code: Code, axis: Axis) -> bool:
    length = _length(axis)
    if axis in site.needs_trips:
        return not site.proves(length - 1, running=False)
    # A negative bound would count from the end. Slices with fixed ends just come out empty.
    return not site.proves(length, running=False) and _mentions(code, length)


def _mentions(code: Code, length: Size) -> bool:
    arguments: list[Any] = []
    for node in code.graph.nodes:
        fx.node.map_aggregate((node.args, node.kwargs), arguments.append)
    atoms = {atom for size in arguments if isinstance(size, Size) for atom in size.atoms()}
    return length.constant is not None or not atoms.isdisjoint(length.atoms())


def _only_skips_work(record: Recorder, axis: Axis) -> bool:
    """Whether the region does nothing at all when an axis has no trips."""
    totals = [node for node in record.nodes(g.SUM_OVER, g.STACK_OVER) if not info(node).axes]
    effects = [info(node) for node in (*record.nodes(g.STORE), *totals)]
    builds_tensor = any(info(node).spelling == "tensor" for node in record.nodes(g.STACK_OVER))
    return not builds_tensor and all(axis in (*effect.loops, *effect.over) for effect in effects)


def _positive(site: Site, size: Size) -> str:
    for _ in site.definitions:  # One may be made of another.
        size = size.substitute(site.definitions.get)
    below = Size(tuple(term for term in size.terms if term[1] < 0))
    return f"{size - below} > {-below}"


def _type_checks(site: Site) -> tuple[str, ...]:
    checks = []
    for found in site.operands.values():
        if found.checked:
            types = [site.spell(dotted) for kind, dotted in _TYPES.items() if kind in found.kind]
            listed = types[0] if len(types) == 1 else f"({', '.join(types)})"
            checks.append(f"{site.spell('builtins.isinstance')}({found.text}, {listed})")
        if found.rank is not None:
            checks.append(f"{found.text}.ndim == {found.rank}")
    return tuple(checks)


def note_what_needs_trips(record: Recorder, demands: Demands) -> None:
    """Batched code runs once, even where the loop would never have got to it."""
    for node in record.graph.nodes:
        details, found = info(node), record.accessed(node)
        if found and found.may_be_an_empty_vector and _takes_two_dims(record, node):
            first = (index for index in g.indices(node) if index is not ...)
            record.site.needs_trips.update(g.axes_of(next(first, None)))
        if details.axes or details.over or not _fails_on_nothing(record, node):
            continue
        if node in demands and g.varying(details.path):
            raise Refusal(f"{shown(node)} could fail where no trip gets to it", details.syntax)
        record.site.needs_trips.update(details.loops)


def _takes_two_dims(record: Recorder, access: fx.Node) -> bool:
    return len(g.indices(access)) > 1 or len(record.fact(access.args[0]).shape.dims) > 1


def _fails_on_nothing(record: Recorder, node: fx.Node) -> bool:
    """Whether an operation fails on an empty tensor, or on a size of 0."""
    name = g.operation(node)
    if name == g.LOAD:
        return any(isinstance(index, fx.Node) for index in g.indices(node))
    if name == "getitem":
        return g.operand(node).op == "placeholder"
    divides = name in ("div", "floor_divide", "remainder") and not record.fact(node).is_tensor
    if not divides and name not in _NEED_POSITIVE:
        return name in _NEED_ELEMENTS
    number = record.fact(node.args[1 if divides else 0])
    is_positive = number.value is not None and record.site.shows(number.value - 1, running=False)
    return not (is_positive or isinstance(number.constant, int | float))
