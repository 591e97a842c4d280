"""The record of what is certain of one value, and the symbols that such records share."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewriter.analysis.classes import Class
from rewriter.analysis.facts.sizes import Size, never_negative

FLOATING = ("default", "float16", "bfloat16", "float32", "float64")


class _Missing(enum.Enum):
    NOT_CONSTANT = enum.auto()


NOT_CONSTANT = _Missing.NOT_CONSTANT  # Not None, which is a constant too.


class Kind(enum.Flag):
    """The Python types that a value may have."""

    TENSOR = enum.auto()
    ARRAY = enum.auto()
    LIST = enum.auto()  # Or a tuple, or one of torch's list containers.
    INT = enum.auto()
    FLOAT = enum.auto()
    BOOL = enum.auto()
    DTYPE = enum.auto()
    DEVICE = enum.auto()
    LAYER = enum.auto()
    NONE = enum.auto()
    OTHER = enum.auto()
    NUMBER = INT | FLOAT | BOOL
    SHAPED = TENSOR | ARRAY
    ANY = SHAPED | LIST | NUMBER | DTYPE | DEVICE | LAYER | NONE | OTHER


def union(kinds: Iterable[Kind]) -> Kind:
    return functools.reduce(operator.or_, kinds)


@dataclass(frozen=True)
class Shape:
    """Known leading sizes, then optionally any number more: those of `rest` from `skip` on."""

    dims: tuple[Size, ...] = ()
    rest: str | None = None
    skip: int = 0

    @property
    def rank(self) -> int | None:
        return None if self.rest else len(self.dims)

    def opened(self, count: int) -> Shape:
        """The same shape with at least `count` sizes spelled out, if it can have that many."""
        more = count - len(self.dims)
        if self.rest is None or more <= 0:
            return self
        added = (Size.of(f"{self.rest}[{self.skip + k}]") for k in range(more))
        return Shape((*self.dims, *added), self.rest, self.skip + more)

    def size(self, dim: int) -> Size | None:
        dims = self.opened(dim + 1).dims
        if dim < 0 and self.rest:
            # With `skip`, the last size may be one of `dims`, unless those are the symbol's own.
            whole = Shape((), self.rest).opened(self.skip) == self
            return Size.of(f"{self.rest}[{dim}]") if whole else None
        return dims[dim] if -len(dims) <= dim < len(dims) else None

    def with_dims(self, dims: Sequence[Size]) -> Shape:
        return replace(self, dims=tuple(dims))

    def __str__(self) -> str:
        rest = [f"*{self.rest}[{self.skip}:]"] if self.rest else []
        return "(" + "".join(f"{part}, " for part in (*self.dims, *rest)) + ")"


@dataclass(frozen=True)
class Layer:
    """A module: one of torch's, with the facts of its arguments, or one of the project's."""

    name: str = ""
    arguments: tuple[Fact, ...] = ()
    keywords: tuple[tuple[str, Fact], ...] = ()
    definition: Class | None = None


@dataclass(frozen=True)
class Fact:
    """Each field holds if the value has a type that the field applies to.

    A dtype is a name, `default`, or a symbol: `d1` for any and `f1` for a floating one. A device
    is `cpu`, `default` or a symbol `v1`. Equal fields mean equal values; unequal ones mean nothing.
    """

    kind: Kind
    shape: Shape = Shape()  # A list's length is its first size.
    dtype: str = ""
    device: str = ""
    value: Size | None = None  # Of an int.
    constant: Any = NOT_CONSTANT
    items: tuple[Fact, ...] | None = None  # Of a list of known length.
    item: Fact | None = None  # What all items of a list have in common.
    layer: Layer | None = None
    fresh: bool = False  # The expression made new storage for it.
    contiguous: bool = False
    squeezed: bool = False  # No size but the last is 1.
    numeric: bool = False  # It comes from a parameter whose default is a number.

    @classmethod
    def literal(cls, value: Any) -> Fact:
        kinds = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT, type(None): Kind.NONE}
        kind = kinds.get(type(value), Kind.OTHER)
        return cls(kind, value=Size.of(value) if kind == Kind.INT else None, constant=value)

    @classmethod
    def integer(cls, size: Size) -> Fact:
        return cls(Kind.INT, value=size) if size.constant is None else cls.literal(size.constant)

    @classmethod
    def sequence(cls, items: Sequence[Fact]) -> Fact:
        return cls(Kind.LIST, Shape((Size.of(len(items)),)), items=tuple(items))

    def within(self, kind: Kind) -> bool:
        return self.kind in kind

    @property
    def whole_constant(self) -> int | None:
        """The value of a constant int. A bool is none."""
        return self.constant if type(self.constant) is int else None

    @property
    def is_tensor(self) -> bool:
        return self.kind == Kind.TENSOR

    @property
    def is_number(self) -> bool:
        return self.within(Kind.NUMBER)

    @property
    def is_floating(self) -> bool:
        if self.is_number:
            return self.kind == Kind.FLOAT
        return self.dtype in FLOATING or self.dtype[:1] == "f"


@dataclass
class Symbols:
    """Makes new symbols, and keeps what is known of them at one point of a program."""

    _counter: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    # By the symbol of a shape's `rest`: how many sizes it stands for, exactly or at least.
    ranks: dict[str, int] = field(default_factory=dict)
    least_ranks: dict[str, int] = field(default_factory=dict)
    floating: set[str] = field(default_factory=set)
    at_least_zero: list[Size] = field(default_factory=list)
    _derived: dict[object, str] = field(default_factory=dict)

    def branch(self) -> Symbols:
        """Knows all that this does, but keeps what it learns to itself."""
        return replace(
            self,
            ranks=dict(self.ranks),
            least_ranks=dict(self.least_ranks),
            floating=set(self.floating),
            at_least_zero=list(self.at_least_zero),
        )

    def new(self, prefix: str, key: object = None) -> str:
        """A new symbol. With a key, the same one each time."""
        if key is None:
            return f"{prefix}{next(self._counter)}"
        if (prefix, key) not in self._derived:
            self._derived[prefix, key] = self.new(prefix)
        return self._derived[prefix, key]

    def size(self, key: object = None) -> Size:
        return Size.of(self.new("s", key))

    def number(self) -> Size:
        """An int that, unlike a size, may be negative."""
        return Size.of(self.new("n"))

    def dtype(self, floating: bool) -> str:
        return self.new("f" if floating else "d")

    def shape(self, rank: int | None = None, least: int = 0) -> Shape:
        if rank is None:
            return Shape((), self.new("t")).opened(least)
        return Shape(tuple(self.size() for _ in range(rank)))

    def unknown(self, kind: Kind = Kind.ANY) -> Fact:
        shape = Shape() if kind in Kind.NUMBER else self.shape()
        return Fact(kind, shape, self.new("d"), self.new("v"), self.number())

    def is_never_negative(self, size: Size) -> bool:
        return never_negative(size, self.at_least_zero)

    def learn_rank(self, shape: Shape, rank: int, exact: bool = True) -> None:
        if shape.rest is None or rank < len(shape.dims):
            return
        length = shape.skip + rank - len(shape.dims)
        if exact:
            self.ranks.setdefault(shape.rest, length)
        else:
            self.least_ranks[shape.rest] = max(length, self.least_ranks.get(shape.rest, 0))

    def settled(self, fact: Fact) -> Fact:
        """The fact with all that has been learnt of its rank and dtype."""
        if fact.dtype in self.floating and not fact.is_floating:
            fact = replace(fact, dtype=self.new("f", fact.dtype))
        shape = fact.shape
        if shape.rest is None:
            return fact
        length = self.ranks.get(shape.rest, self.least_ranks.get(shape.rest, 0))
        opened = shape.opened(len(shape.dims) + length - shape.skip)
        return replace(fact, shape=Shape(opened.dims) if shape.rest in self.ranks else opened)

    def join(self, facts: Sequence[Fact], key: object) -> Fact:
        """What holds of each of several values.

        Under one key, fields that differ in the same way get the same symbol. That keeps the ties
        between the parameters of a function that has several callers.
        """
        first = facts[0]
        if all(fact == first for fact in facts):
            return first

        def common(values: Sequence[Any], prefix: str) -> Any:
            return values[0] if len(set(values)) == 1 else self.new(prefix, (key, tuple(values)))

        items = [fact.item for fact in facts if fact.item]
        values = [fact.value for fact in facts if fact.value]
        same_layer = all(f.layer and f.layer == first.layer for f in facts)
        return Fact(
            union(fact.kind for fact in facts),
            self._join_shapes([fact.shape for fact in facts], key),
            common([f.dtype for f in facts], "f" if all(f.is_floating for f in facts) else "d"),
            common([fact.device for fact in facts], "v"),
            Size.of(common(values, "n") if len(values) == len(facts) else self.new("n")),
            item=self.join(items, key) if len(items) == len(facts) else None,
            layer=first.layer if same_layer else None,
            contiguous=all(fact.contiguous for fact in facts),
            squeezed=all(fact.squeezed for fact in facts),
            numeric=all(fact.numeric or fact.is_number for fact in facts),
        )

    def _join_shapes(self, shapes: Sequence[Shape], key: object) -> Shape:
        count = min(len(shape.dims) for shape in shapes)
        columns = list(zip(*(shape.dims for shape in shapes), strict=False))
        dims = tuple(c[0] if len(set(c)) == 1 else self.size((key, c)) for c in columns)
        tails = tuple(shape.with_dims(shape.dims[count:]) for shape in shapes)
        if len(set(tails)) == 1:
            return tails[0].with_dims(dims)
        return Shape(dims, self.new("t", (key, tails)))

    def loosened(self, fact: Fact) -> Fact:
        """Another value of the same type and rank, with sizes of its own."""
        unknown = self.unknown(Kind.NUMBER if fact.is_number else fact.kind)
        return replace(
            unknown,
            kind=fact.kind,
            shape=self.shape(fact.shape.rank, len(fact.shape.dims)),
            dtype=self.new("f") if fact.is_floating else unknown.dtype,
            item=fact.item,
            layer=fact.layer,
            squeezed=fact.squeezed,
            numeric=fact.numeric,
        )
