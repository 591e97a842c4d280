"""Subscripts. A view is kept as a reference until it is used, since a store can change it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import arithmetic, builtin, shapes
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.graph import Style, Test, info
from rewriter.vectorize.refusal import quote
from rewriter.vectorize.render import render
from rewriter.vectorize.trace.recorder import Recorder

WHOLE_DIM = slice(None)


@dataclass(frozen=True, eq=False)
class Reference:
    base: fx.Node
    indices: tuple[Any, ...]
    syntax: ast.expr | ast.stmt
    stores_before: int
    name: str = ""


class References:
    def __init__(self, record: Recorder) -> None:
        self.record = record
        self._stores: dict[fx.Node, int] = {}
        self._loads: dict[tuple[object, ...], fx.Node] = {}

    def resolve(self, value: Any) -> Any:
        """The value as of now, with a load in place of each reference."""
        if isinstance(value, tuple | list):
            return type(value)(self.resolve(item) for item in value)
        return self._load(value) if isinstance(value, Reference) else value

    def require_indexable(self, base: fx.Node) -> None:
        record, fact = self.record, self.record.fact(base)
        if is_number_list(fact):
            return
        found = record.site.operands.get(info(base).spelling)
        if (
            found
            and not fact.within(Kind.SHAPED | Kind.NONE)
            and hints.is_list(record.site, found.syntax)
        ):
            reason = "may be a list; annotate it as a tensor if it is one"
            raise record.refuse(f"{quote(found.syntax)} {reason}")
        record.require_tensor(base)

    def subscript(self, base: Any, indices: tuple[Any, ...]) -> Any:
        record = self.record
        for index in g.nodes_in(indices):
            self._note_whole(index)
        if isinstance(base, Reference):
            if (merged := self._merged(base.indices, indices)) is not None:
                return Reference(base.base, merged, record.syntax, self._stores.get(base.base, 0))
            base = self._load(base)
        first = record.fact(indices[0]).constant if len(indices) == 1 else None
        if (
            isinstance(base, tuple | list)
            and type(first) is int
            and -len(base) <= first < len(base)
        ):
            return base[first]
        if not isinstance(base, fx.Node):
            raise record.refuse(
                f"{quote(record.syntax)} takes an item of something that is no tensor"
            )
        fact = record.fact(base)
        if g.axes_of(indices):
            self.require_indexable(base)
        elif not fact.is_tensor:
            item = builtin.item(fact, self._facts(indices), record.symbols)
            return record.add("getitem", Style.SUBSCRIPT, "", item, [base, indices])
        return Reference(base, indices, record.syntax, self._stores.get(base, 0))

    def _note_whole(self, index: fx.Node) -> None:
        """The numbers that an index is added up from are ints."""
        if self.record.fact(index).kind != shapes.WHOLE:
            return
        if index.op == "placeholder" and (
            found := self.record.site.operands.get(info(index).spelling)
        ):
            self.record.site.narrow(info(index).spelling, Kind.INT, found.checked)
        if g.operation(index) in (
            *arithmetic.INTEGER_OPERATORS,
            "neg",
            "python.min",
            "python.max",
            g.SELECT,
        ):
            for source in index.all_input_nodes:
                self._note_whole(source)

    def _merged(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The indices of `x[first][second]`, where one pair of brackets can say it."""
        if not all(index == WHOLE_DIM or self.is_scalar(index) for index in first):
            return None
        if WHOLE_DIM in first and not all(
            isinstance(i, slice) or self.is_scalar(i) for i in second
        ):
            return None
        rest = list(second)
        return (*(rest.pop(0) if index == WHOLE_DIM and rest else index for index in first), *rest)

    def is_scalar(self, index: Any) -> bool:
        return isinstance(index, fx.Node) and shapes.is_scalar_index(self.record.fact(index))

    def _facts(self, indices: tuple[Any, ...]) -> list[shapes.Index]:
        fact = self.record.fact
        return [
            shapes.Slice(*(None if p is None else fact(p) for p in (i.start, i.stop, i.step)))
            if isinstance(i, slice)
            else fact(i)
            for i in indices
        ]

    def item_fact(self, reference: Reference) -> Fact:
        base, symbols = self.record.fact(reference.base), self.record.symbols
        if is_number_list(base) and base.item:
            return symbols.unknown(base.item.kind)
        return shapes.subscript(
            replace(base, kind=Kind.TENSOR), self._facts(reference.indices), symbols
        )

    def _load(self, reference: Reference) -> fx.Node:
        record, stores = self.record, self._stores.get(reference.base, 0)
        is_view = all(not isinstance(i, fx.Node) or self.is_scalar(i) for i in reference.indices)
        if stores != reference.stores_before and not is_view:
            raise record.refuse(
                f"{quote(reference.syntax)} is read before a store and used after it"
            )
        key = (reference.base, stores, *(self._key(index) for index in reference.indices))
        node = self._loads.get(key)
        if node is None or info(node).path != record.path[: len(info(node).path)]:
            arguments = [reference.base, reference.indices]
            node = record.add(g.LOAD, Style.SUBSCRIPT, "", self.item_fact(reference), arguments)
            self._loads[key], info(node).syntax = node, reference.syntax
        info(node).hint = info(node).hint or reference.name
        return node

    def _key(self, index: Any) -> object:
        if isinstance(index, slice):
            return tuple(self._key(part) for part in (index.start, index.stop, index.step))
        return self.record.size(index) or (render(index) if isinstance(index, list) else index)

    def store(self, target: Any, symbol: str, value: fx.Node) -> None:
        record = self.record
        if not isinstance(target, Reference) or target.base.op != "placeholder":
            raise record.refuse(f"it writes to {quote(record.syntax)}, through a view or a copy")
        record.require_tensor(target.base)
        around = record.loops, record.path
        if any(self.is_ragged(index) for index in target.indices):
            plain = [index for index in target.indices if not self.is_ragged(index)]
            if not set(record.loops) <= g.axes_of(plain):
                # A mask for each trip, over the whole dim, could be far more work than the loop.
                raise record.refuse(
                    f"each trip fills its own stretch of one dim of `{info(target.base).spelling}`"
                )
            target = self._by_position(target, value)
        fact = self.item_fact(target)
        record.add(g.STORE, Style.STATEMENT, symbol, fact, [target.base, target.indices, value])
        self._stores[target.base] = self._stores.get(target.base, 0) + 1
        record.loops, record.path = around

    def is_ragged(self, index: Any) -> bool:
        """Whether an index picks a part of a dim that changes from trip to trip."""
        if isinstance(index, slice):
            return bool(g.axes_of(index))
        is_mask = isinstance(index, fx.Node) and self.record.fact(index).dtype == "bool"
        return is_mask and bool(info(index).axes)

    def _by_position(self, target: Reference, value: fx.Node) -> Reference:
        """Turn each ragged index into a level of its own, over the whole dim, and a test."""
        record, fact = self.record, self.record.fact(value)
        if not (fact.is_number or (fact.is_tensor and fact.shape.rank == 0)):
            raise record.refuse(f"the size of {quote(target.syntax)} changes from trip to trip")
        indices = list(target.indices)
        for position, index in enumerate(indices):
            if self.is_ragged(index):
                size = record.dim_size(target.base, self.dim_of(target.indices, position))
                axis = record.open_axis("positions", size)
                indices[position] = record.counter(axis, Size.of(axis.symbol), "positions")
                tests = self.covers(index, indices[position], size)
                record.path += tuple(Test(test, protects=False) for test in tests)
        return replace(target, indices=tuple(indices))

    def dim_of(self, indices: tuple[Any, ...], position: int) -> int:
        before, after = indices[:position], indices[position:]
        if ... in before:
            return -sum(index is not None for index in after)
        return sum(index is not None for index in before)

    def covers(self, index: Any, place: fx.Node, size: Size) -> list[fx.Node]:
        """The tests that tell whether a slice or mask picks a place in a dim of some size."""
        record = self.record
        if not isinstance(index, slice):
            if record.fact(index).shape.rank != 1:
                raise record.refuse(
                    f"the rank of the mask {quote(info(index).syntax)} is not known"
                )
            return [self.resolve(self.subscript(index, (place,)))]
        if index.step is not None:
            raise record.refuse("a slice with a step changes from trip to trip")
        bounds = (("ge", index.start, "start"), ("lt", index.stop, "stop"))
        return [
            record.operator(test, place, self._from_start(bound, size, role))
            for test, bound, role in bounds
            if bound
        ]

    def _from_start(self, bound: fx.Node, size: Size, role: str) -> fx.Node:
        """A slice's bound, which counts from the end if it is negative."""
        record, site = self.record, self.record.site
        if bound.op == "placeholder" and (found := site.operands.get(info(bound).spelling)):
            found.insisted = Kind.NONE in found.declared.kind  # `None` is a bound too.
        self._note_whole(bound)
        if not record.fact(bound).is_number:
            for text in record.unknown_operands(bound):
                site.narrow(text, Kind.INT, checked=True)
            integer, spelling = record.symbols.unknown(Kind.INT), site.spell("builtins.int")
            bound = record.add("python.int", Style.FUNCTION, spelling, integer, [bound])
        if (known := record.size(bound)) and site.proves(known):
            return bound
        from_end = record.operator("add", bound, record.integer(size))
        parts = [record.operator("lt", bound, 0), from_end, bound]
        wrapped = record.add(
            g.SELECT, Style.OPERATOR, "if", record.symbols.unknown(Kind.INT), parts
        )
        info(wrapped).name = info(bound).name or site.new_name(role)
        if bound.op != "placeholder":
            info(bound).name = info(wrapped).name
        return wrapped


def is_number_list(fact: Fact) -> bool:
    return fact.kind == Kind.LIST and fact.item is not None and fact.item.within(shapes.WHOLE)
