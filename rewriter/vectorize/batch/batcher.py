"""Walks the traced graph on demand. It knows which values vary; a rule knows only its operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.batch.code import Code, last_name
from rewriter.vectorize.batch.layout import ITEM, Label, Layout, Value, leading, own_dims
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
    observed: set[fx.Node]  # Later code can tell their devices.
    order: list[Axis]  # The order in which axes are best kept.
    rule_for: Callable[[Batcher, fx.Node], BatchRule]
    # Stands in for a rule that needs facts. It gives None to leave the matter to the node's users.
    fallback: Callable[[Batcher, fx.Node], Value | None]
    # Under a condition, some axes give way to one along the trips that it picks.
    parent: Batcher | None = None
    tests: Path = ()  # They hold on those trips.
    picked: Axis | None = None
    picks: dict[Axis, Value] = field(default_factory=dict)  # Indices into the axes that gave way.
    near: str = ""  # Where to make values that could be anywhere.
    pinned: set[fx.Node] = field(default_factory=set)  # Their operands have since been written.
    children: dict[Path, Batcher] = field(default_factory=dict)
    values: dict[tuple[fx.Node, str], Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.site = self.record.site

    def fact(self, node: Any) -> Fact:
        return self.record.fact(node)

    def unknown_operands(self, nodes: Iterable[fx.Node]) -> Iterator[str]:
        """The operands that leave open whether these values are numbers or tensors."""
        for node in nodes:
            yield from self.record.unknown_operands(node)

    def check_type(self, node: fx.Node, kind: Kind) -> None:
        """Raises `Retrace` if the type of a value is open, with a run-time check to settle it."""
        for text in self.record.unknown_operands(node):
            self.site.narrow(text, kind, checked=True)

    def check_likely_type(self, text: str) -> None:
        """The same for an operand that could as well be a number as a tensor."""
        likely = WHOLE if hints.is_number(self.site, text) else Kind.TENSOR
        self.site.narrow(text, likely, checked=True)

    def axes_of(self, values: Iterable[Value]) -> list[Axis]:
        """Those that any of the values has, in the preferred order."""
        present = {axis for value in values for axis in value.axes}
        return [axis for axis in self.order if axis in present]

    def layout_of(self, node: fx.Node, axes: Sequence[Axis]) -> Layout:
        """The dims of a node's value, behind some axes."""
        return (*axes, *own_dims(self.fact(node).shape))

    def value(self, node: fx.Node, near: str = "") -> Value:
        """The batched form of a node. `near` is the device that suits the caller."""
        near = self.places.name(near or self.near or self.places.home)
        key = (node, near if self.is_placeless(node) else "")
        if key not in self.values:
            self.values[key] = self._new_value(node, near)
        return self.values[key]

    def _new_value(self, node: fx.Node, near: str) -> Value:
        outer, self.near = self.near, near
        try:
            with self.at(node):
                inherited = self._inherited(node)
                found = inherited or self._by_rule(node)
        finally:
            self.near = outer
        self.places.note(found)
        details = info(found.code)
        if found.code.op != "placeholder" and not details.name:
            details.name = "" if inherited else info(node).name
            details.hint = info(node).hint or details.hint
        return found

    @contextmanager
    def at(self, node: fx.Node) -> Iterator[None]:
        """Put new code under the same options as a traced node, and tie it to that node's line."""
        code, before = self.code, (self.code.path, self.code.syntax)
        options = [test for test in info(node).path if not info(test.node).axes]
        path = tuple(Test(self.value(test.node).code, test.holds) for test in options)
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

    def live_axes(self, loops: Sequence[Axis]) -> list[Axis]:
        """Some levels, with the axes of picked trips in place of those that gave way."""
        axes = [axis for axis in loops if not self.is_selected(axis)]
        level: Batcher | None = self
        while level and level.picked:
            if not self.is_selected(level.picked):
                axes.append(level.picked)
            level = level.parent
        return axes

    def _inherited(self, node: fx.Node) -> Value | None:
        """What the code around a condition has for a node, on the trips that it picks."""
        parent = self.parent
        if parent is None or not set(g.varying(info(node).path)) <= set(parent.tests):
            return None
        if not any(map(self.is_selected, info(node).axes)):
            return parent.value(node, self.near)
        if not self._is_made_for_all_trips(node):
            return None
        return self._picked_from(node, parent.value(node, self.near))

    def _is_made_for_all_trips(self, node: fx.Node) -> bool:
        """Any other value is worked out anew, for just the picked trips."""
        if g.operation(node) == g.COUNTER or node in self.pinned:
            return True
        is_variable = bool(info(node).name) and not self.is_placeless(node)
        return is_variable and is_used_wherever_made(self.record, node)

    def _picked_from(self, node: fx.Node, whole: Value) -> Value:
        axes = [axis for axis in whole.axes if axis in self.picks]
        if not axes:
            return whole
        assert self.picked is not None
        others = [axis for axis in whole.axes if axis not in axes]
        whole = leading(self.code, whole, axes + others)
        # The picks may exist only under an option that the node itself is not under.
        self.code.path = max(self.code.path, info(self.picks[axes[0]].code).path, key=len)
        picks = [self.places.moved(self.picks[axis], whole.device).code for axis in axes]
        part = self.code.subscript(whole.code, picks)
        info(part).hint = info(node).name or info(node).hint
        return whole.with_code(part, (self.picked, *whole.layout[len(axes) :]))

    def is_placeless(self, node: fx.Node) -> bool:
        """Whether a value comes from Python's numbers alone, so that any device will do."""
        if node.op == "placeholder":
            found = self.record.operand(node)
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
        tensor, axes = value.code, value.axes
        if rank == 0:
            sizes: list[Any] = [axis.size_in_shape for axis in axes] or [()]
            return value.with_code(self.code.method("reshape", tensor, *sizes), axes)
        if value.fact.shape.dims:
            flat = self.code.method("flatten", tensor, len(axes))
        else:
            self.site.needs_trips.update(axes)  # A size of -1 is ambiguous in an empty tensor.
            flat = self.code.method("reshape", tensor, *(axis.size for axis in axes), -1)
        return value.with_code(flat, (*axes, ITEM))

    def fixed(self, argument: Any) -> Any:
        """An argument that must be the same on all trips, such as a `dim`."""
        if g.axes_of(argument):
            raise NeedsFacts(f"an argument of {quote(self.code.syntax)} changes from trip to trip")
        return fx.node.map_arg(argument, self._as_written)

    def _as_written(self, node: fx.Node) -> fx.Node:
        """A list stays a list here, so that an item at a fixed index stays a number."""
        if node.op == "placeholder" and is_number_list(self.fact(node)):
            return self.code.like(node, (), {})
        return self.value(node).code

    def result(
        self, node: fx.Node, code: fx.Node, source: Value, layout: Sequence[Label] | None = None
    ) -> Value:
        """The value of a node whose rule has computed it from `source`."""
        return replace(source.with_code(code, layout), fact=self.fact(node))


def unchanged(batcher: Batcher, node: fx.Node) -> Value:
    """The rule for what does not vary."""
    fact = batcher.fact(node)
    code = batcher.code.like(node, batcher.fixed(node.args), batcher.fixed(node.kwargs))
    if batcher.is_placeless(node):
        return _as_tensor(batcher, node, code)
    if code.op == "placeholder":
        info(code).size = info(node).size
    else:
        info(code).fact = fact
    return Value(code, () if fact.is_number else own_dims(fact.shape), fact, fact.device)


def _as_tensor(batcher: Batcher, node: fx.Node, source: fx.Node) -> Value:
    """A list of numbers or a numpy array, as a tensor that index tensors can pick from."""
    code, fact, device = batcher.code, batcher.fact(node), batcher.near
    layout = own_dims(fact.shape)
    if fact.item and is_number_list(fact):
        dtype = "torch.float64" if fact.item.kind & Kind.FLOAT else "torch.int64"
        keywords, layout = (
            {"dtype": code.constant(dtype), **batcher.places.keyword(device)},
            (ITEM,),
        )
    else:  # It may be a tensor already, which would stay where it is.
        keywords = {"device": batcher.places.device(device)}
    tensor = code.function("torch.as_tensor", source, **keywords)
    info(tensor).hint = f"{last_name(node)}_tensor"
    return Value(tensor, layout, fact, device)
