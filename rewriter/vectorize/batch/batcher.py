"""Walks the traced graph on demand. It knows which values vary; a rule knows only its operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Fact
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.layout import ITEM, Value, leading, own_dims
from rewriter.vectorize.batch.places import Places
from rewriter.vectorize.demands import Demand
from rewriter.vectorize.gradients import is_used_wherever_made
from rewriter.vectorize.graph import Axis, Path, Test, info
from rewriter.vectorize.refusal import NeedsFacts, Refusal, quote
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.references import is_number_list

BatchRule = Callable[["Batcher", fx.Node], Value]


@dataclass
class Batcher:
    record: Recorder
    code: Code
    places: Places
    demands: dict[fx.Node, Demand]
    observed: set[fx.Node]
    order: list[Axis]  # The order in which axes are best kept.
    rule_for: Callable[[Batcher, fx.Node], BatchRule]
    # Stands in for a rule that needs facts. It gives None to leave the matter to the node's users.
    fallback: Callable[[Batcher, fx.Node], Value | None]
    # Under a condition, some axes give way to one along the trips that it picks.
    parent: Batcher | None = None
    tests: Path = ()
    picked: Axis | None = None
    picks: dict[Axis, Value] = field(default_factory=dict)
    near: str = ""  # Where to make values that could be anywhere.
    pinned: set[fx.Node] = field(default_factory=set)  # Their operands have since been written.
    children: dict[Path, Batcher] = field(default_factory=dict)
    values: dict[tuple[fx.Node, str], Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.site = self.record.site

    def fact(self, node: Any) -> Fact:
        return self.record.fact(node)

    def value(self, node: fx.Node, near: str = "") -> Value:
        """The batched form of a node. `near` is the device that suits the caller."""
        near = self.places.name(near or self.near or self.places.home)
        key = (node, near if self.is_placeless(node) else "")
        if key not in self.values:
            outer, self.near = self.near, near
            try:
                with self.at(node):
                    inherited = self._inherited(node)
                    found = inherited or self._by_rule(node)
            finally:
                self.near = outer
            self.values[key] = found
            self.places.note(found)
            details = info(found.code)
            if found.code.op != "placeholder" and not details.name:
                details.name = "" if inherited else info(node).name
                details.hint = info(node).hint or details.hint
        return self.values[key]

    @contextmanager
    def at(self, node: fx.Node) -> Iterator[None]:
        """Put new code under the same options as a traced node, and tie it to that node's line."""
        code, before = self.code, (self.code.path, self.code.syntax)
        settings = [test for test in info(node).path if not info(test.node).axes]
        path = tuple(Test(self.value(test.node).code, test.holds) for test in settings)
        code.path, code.syntax = path, info(node).syntax
        try:
            yield
        except Refusal as refusal:
            refusal.at = refusal.at or info(node).syntax
            raise
        finally:
            code.path, code.syntax = before

    def _by_rule(self, node: fx.Node) -> Value:
        try:
            return self.rule_for(self, node)(self, node)
        except NeedsFacts:
            if found := self.fallback(self, node):
                return found
            raise

    def is_selected(self, axis: Axis) -> bool:
        return axis in self.picks or bool(self.parent and self.parent.is_selected(axis))

    def _inherited(self, node: fx.Node) -> Value | None:
        """What the code around a condition has for a node, on the trips that it picks."""
        parent = self.parent
        if parent is None or self.picked is None:
            return None
        tested = {test for test in info(node).path if info(test.node).axes}
        if not tested <= set(parent.tests):
            return None
        if not any(map(self.is_selected, info(node).axes)):
            return parent.value(node, self.near)
        kept = (
            info(node).name
            and not self.is_placeless(node)
            and is_used_wherever_made(self.record, node)
        )
        if not kept and g.operation(node) != g.COUNTER and node not in self.pinned:
            return None
        whole = parent.value(node, self.near)
        axes = [axis for axis in whole.axes if axis in self.picks]
        if not axes:
            return whole
        whole = leading(self.code, whole, [*axes, *(a for a in whole.axes if a not in axes)])
        self.code.path = max(self.code.path, info(self.picks[axes[0]].code).path, key=len)
        picks = [self.places.moved(self.picks[axis], whole.device).code for axis in axes]
        part = self.code.subscript(whole.code, picks)
        info(part).hint = info(node).name or info(node).hint
        return whole.with_code(part, (self.picked, *whole.layout[len(axes) :]))

    def is_placeless(self, node: fx.Node) -> bool:
        """Whether a value comes from Python's numbers alone, so that any device will do."""
        if node.op == "placeholder":
            found = self.site.operands.get(info(node).spelling)
            return is_number_list(self.fact(node)) or bool(found and found.converted)
        if not info(node).axes:
            return False
        if g.operation(node) == g.LOAD:
            return self.is_placeless(g.operand(node))
        sources = [source for source in node.all_input_nodes if info(source).axes]
        return self.fact(node).is_number and all(map(self.is_placeless, sources))

    def operand(self, node: fx.Node, near: str = "") -> Value:
        """The batched form, with a known rank if its uses bound the rank and cannot tell."""
        value, demand = self.value(node, near), self.demands[node]
        rank = demand.rank
        if rank is None or rank > 1 or demand.rank_matters or not value.fact.is_tensor:
            return value
        if value.rank is not None and value.rank <= rank:
            return value
        with self.at(node):
            return self.flattened(value, rank)

    def flattened(self, value: Value, rank: int) -> Value:
        """With each trip's elements in one dim, or in none if there is just one of them."""
        value = leading(self.code, value)
        if rank and value.fact.shape.dims:  # Unlike a size of -1, this works on an empty tensor.
            return value.with_code(
                self.code.method("flatten", value.code, len(value.axes)), (*value.axes, ITEM)
            )
        sizes = [axis.size if rank else axis.size_in_shape for axis in value.axes] + [-1] * rank
        if rank:
            self.site.needs_trips.update(value.axes)
        flat = self.code.method("reshape", value.code, *(sizes or [()]))
        return value.with_code(flat, (*value.axes, *[ITEM] * rank))

    def fixed(self, argument: Any) -> Any:
        """An argument that must be the same on all trips, such as a `dim`."""
        if g.axes_of(argument):
            raise NeedsFacts(f"an argument of {quote(self.code.syntax)} changes from trip to trip")
        return fx.node.map_arg(argument, lambda node: self.value(node).code)

    def result(self, node: fx.Node, code: fx.Node, source: Value, layout: Any = None) -> Value:
        """The value of a node whose rule has computed it from `source`."""
        return replace(source.with_code(code, layout), fact=self.fact(node))


def unchanged(batcher: Batcher, node: fx.Node) -> Value:
    """The rule for what does not vary."""
    fact = batcher.fact(node)
    code = batcher.code.like(node, batcher.fixed(node.args), batcher.fixed(node.kwargs))
    if batcher.is_placeless(node):
        dtype = {}
        if fact.item and is_number_list(fact):
            name = "float64" if fact.item.kind & fact.kind.FLOAT else "int64"
            dtype["dtype"] = batcher.code.constant(f"torch.{name}")
        place = (
            batcher.places.keyword(batcher.near)
            if dtype
            else {"device": batcher.places.device(batcher.near)}
        )
        code = batcher.code.function("torch.as_tensor", code, **dtype, **place)
        info(code).hint = f"{info(node).spelling.rpartition('.')[2]}_tensor"
        return Value(code, (ITEM,) if dtype else own_dims(fact.shape), fact, batcher.near)
    if code.op == "placeholder":
        info(code).size = info(node).size
    else:
        info(code).fact = fact
    return Value(code, () if fact.is_number else own_dims(fact.shape), fact, fact.device)
