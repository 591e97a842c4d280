"""Subscripts. A view is kept as a reference until it is used, since a store can change it."""

from __future__ import annotations

import ast
from collections import Counter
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
# These give an int only from ints.
_KEEP_WHOLE = {*arithmetic.INTEGER_OPERATORS, "neg", "python.min", "python.max", g.SELECT}


@dataclass(frozen=True, eq=False)
class Reference:
    base: fx.Node
    indices: tuple[Any, ...]
    syntax: ast.expr | ast.stmt
    stores_before: int  # How many stores its base had taken when it was made.
    name: str = ""


class References:
    def __init__(self, record: Recorder) -> None:
        self.record = record
        self._stores: Counter[fx.Node] = Counter()
        self._loads: dict[tuple[object, ...], fx.Node] = {}

    def resolve(self, value: Any) -> Any:
        """The value as of now, with a load in place of each reference."""
        if isinstance(value, tuple | list):
            return type(value)(self.resolve(item) for item in value)
        return self._load(value) if isinstance(value, Reference) else value

    def load(self, base: fx.Node, *indices: Any) -> fx.Node:
        """`base[indices]`, as of now."""
        node: fx.Node = self.resolve(self.subscript(base, indices))
        return node

    def require_indexable(self, base: fx.Node) -> None:
        record, fact = self.record, self.record.fact(base)
        if is_number_list(fact):
            return
        found, is_shaped = record.operand(base), fact.within(Kind.SHAPED | Kind.NONE)
        if found and not is_shaped and hints.is_list(record.site, found.syntax):
            reason = "may be a list; annotate it as a tensor if it is one"
            raise record.refuse(f"{quote(found.syntax)} {reason}")
        record.require_tensor(base)

    def subscript(self, base: Any, indices: tuple[Any, ...]) -> Any:
        record = self.record
        for index in g.nodes_in(indices):
            self._note_whole(index)
        is_one_row = isinstance(base, Reference) or (
            isinstance(base, fx.Node) and info(base).axes and record.fact(base).is_tensor
        )
        if is_one_row and len(indices) == 1:
            self._require_single(indices[0])
        if isinstance(base, Reference):
            if (merged := self._merged(base.indices, indices)) is not None:
                return Reference(base.base, merged, record.syntax, self._stores[base.base])
            base = self._load(base)
        if isinstance(base, tuple | list) and len(indices) == 1:
            position = record.fact(indices[0]).whole_constant
            if position is not None and -len(base) <= position < len(base):
                return base[position]
        if not isinstance(base, fx.Node):
            raise record.refuse_code("takes an item of something that is no tensor")
        fact = record.fact(base)
        if g.axes_of(indices):
            self.require_indexable(base)
        elif not fact.is_tensor:
            item = builtin.item(fact, self._facts(indices), record.symbols)
            return record.add("getitem", Style.SUBSCRIPT, "", item, [base, indices])
        return Reference(base, indices, record.syntax, self._stores[base])

    def _require_single(self, index: Any) -> None:
        """A tuple that is alone in its brackets holds several indices. After others it is one."""
        record = self.record
        if isinstance(index, list):  # torch reads a list of lists as a tuple.
            is_single = all(map(self.is_scalar, index))
        else:
            is_single = not (isinstance(index, fx.Node) and record.fact(index).kind & Kind.LIST)
        if is_single:
            return
        if isinstance(index, fx.Node) and record.fact(index).kind & Kind.INT:
            for text in record.unknown_operands(index):
                record.site.narrow(text, Kind.INT, checked=True)
        raise record.refuse_code("may have several indices in one tuple")

    def _note_whole(self, index: fx.Node) -> None:
        """The numbers that an index is added up from are ints."""
        if self.record.fact(index).kind != shapes.WHOLE:
            return
        if found := self.record.operand(index):
            self.record.site.narrow(found.text, Kind.INT, found.checked)
        if g.operation(index) in _KEEP_WHOLE:
            for source in index.all_input_nodes:
                self._note_whole(source)

    def _merged(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The indices of `x[first][second]`, where one pair of brackets can say it."""
        if not all(index == WHOLE_DIM or self.is_scalar(index) for index in first):
            return None
        is_basic = all(isinstance(index, slice) or self.is_scalar(index) for index in second)
        if WHOLE_DIM in first and not is_basic:
            return None
        # The second indices take the places of the whole dims, and any that remain go at the end.
        rest = list(second)
        return (*(rest.pop(0) if index == WHOLE_DIM and rest else index for index in first), *rest)

    def is_scalar(self, index: Any) -> bool:
        return isinstance(index, fx.Node) and shapes.is_scalar_index(self.record.fact(index))

    def is_view(self, reference: Reference) -> bool:
        """Masks, lists and index tensors give a copy."""
        return all(
            index is None or index is ... or isinstance(index, slice) or self.is_scalar(index)
            for index in reference.indices
        )

    def _facts(self, indices: tuple[Any, ...]) -> list[shapes.Index]:
        return [self._index_fact(index) for index in indices]

    def _index_fact(self, index: Any) -> shapes.Index:
        if not isinstance(index, slice):
            return self.record.fact(index)
        parts = (index.start, index.stop, index.step)
        return shapes.Slice(*(None if part is None else self.record.fact(part) for part in parts))

    def item_fact(self, reference: Reference) -> Fact:
        base, symbols = self.record.fact(reference.base), self.record.symbols
        if is_number_list(base) and base.item:
            return symbols.unknown(base.item.kind)
        indices = self._facts(reference.indices)
        return shapes.subscript(replace(base, kind=Kind.TENSOR), indices, symbols)

    def _load(self, reference: Reference) -> fx.Node:
        record, stores = self.record, self._stores[reference.base]
        if stores != reference.stores_before and not self.is_view(reference):
            raise record.refuse(
                f"{quote(reference.syntax)} is read before a store and used after it"
            )
        # Each level has its own loads, since a store further down in it may change what they read.
        key = (reference.base, stores, record.loops, *map(self._key, reference.indices))
        node = self._loads.get(key)
        # An earlier load serves only if it has run on every trip that gets here.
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
        with record.nested():
            if any(map(self.is_ragged, target.indices)):
                target = self._by_position(target, value)
            arguments = [target.base, target.indices, value]
            record.add(g.STORE, Style.STATEMENT, symbol, self.item_fact(target), arguments)
        self._stores[target.base] += 1

    def is_ragged(self, index: Any) -> bool:
        """Whether an index picks a part of a dim that changes from trip to trip."""
        if isinstance(index, slice):
            return bool(g.axes_of(index))
        is_mask = isinstance(index, fx.Node) and self.record.fact(index).dtype == "bool"
        return is_mask and bool(info(index).axes)

    def _by_position(self, target: Reference, value: fx.Node) -> Reference:
        """Turn each ragged index into a level of its own, over the whole dim, and a test."""
        record, fact = self.record, self.record.fact(value)
        plain = [index for index in target.indices if not self.is_ragged(index)]
        if not set(record.loops) <= g.axes_of(plain):
            # A mask for each trip, over the whole dim, could be far more work than the loop.
            name = info(target.base).spelling
            raise record.refuse(f"each trip fills its own stretch of one dim of `{name}`")
        if not (fact.is_number or (fact.is_tensor and fact.shape.rank == 0)):
            raise record.refuse(f"the size of {quote(target.syntax)} changes from trip to trip")
        indices = list(target.indices)
        for position, index in enumerate(indices):
            if self.is_ragged(index):
                size = record.dim_size(target.base, g.indexed_dim(target.indices, position))
                axis = record.open_axis("positions", size)
                indices[position] = record.counter(axis, Size.of(axis.symbol), "positions")
                tests = self.covers(index, indices[position], size)
                record.path += tuple(Test(test, protects=False) for test in tests)
        return replace(target, indices=tuple(indices))

    def require_vector_mask(self, mask: fx.Node) -> None:
        if self.record.fact(mask).shape.rank != 1:
            raise self.record.refuse(f"the rank of the mask {g.shown(mask)} is not known")

    def covers(self, index: Any, place: fx.Node, size: Size) -> list[fx.Node]:
        """The tests that tell whether a slice or mask picks a place in a dim of some size."""
        record = self.record
        if not isinstance(index, slice):
            self.require_vector_mask(index)
            return [self.load(index, place)]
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
        if found := record.operand(bound):
            found.insisted = Kind.NONE in found.declared.kind  # `None` is a bound too.
        self._note_whole(bound)
        if not record.fact(bound).is_number:
            bound = record.as_int(bound, checked=True)
        if (known := record.size(bound)) and site.proves(known):
            return bound
        from_end = record.operator("add", bound, record.integer(size))
        parts = [record.operator("lt", bound, 0), from_end, bound]
        fact = record.symbols.unknown(Kind.INT)
        wrapped = record.add(g.SELECT, Style.OPERATOR, "if", fact, parts)
        info(wrapped).name = info(bound).name or site.new_name(role)
        if bound.op != "placeholder":
            info(bound).name = info(wrapped).name
        return wrapped


def is_number_list(fact: Fact) -> bool:
    return fact.kind == Kind.LIST and fact.item is not None and fact.item.within(shapes.WHOLE)
