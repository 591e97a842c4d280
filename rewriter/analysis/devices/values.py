"""What is known of a value: what it is, and what decides its device."""

from __future__ import annotations

import ast
import enum
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rewriter.analysis.calls import argument
from rewriter.analysis.classes import Class
from rewriter.analysis.devices.spellings import names_lengths

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

_MAX_ITEMS = 12


class Kind(enum.IntEnum):
    """Where paths join, the higher kind is kept."""

    PLAIN = enum.auto()  # A number, size, string, dtype or None.
    UNKNOWN = enum.auto()
    NUMPY = enum.auto()
    DEVICE = enum.auto()
    OBJECT = enum.auto()  # A layer, or an instance of one of the project's classes.
    ARRAY = enum.auto()  # Used as a tensor, but only in ways that also fit a numpy array.
    TENSOR = enum.auto()
    CONTAINER = enum.auto()


class Role(enum.Enum):
    INPUT = enum.auto()  # Wherever the caller put it.
    WEIGHT = enum.auto()  # Wherever the module was moved.
    STORED = enum.auto()  # Settled before the call: a global, or a plain attribute of a module.
    OPAQUE = enum.auto()
    HOST = enum.auto()  # On the CPU on purpose.
    GPU = enum.auto()  # A device that the source spells out.
    # The roles of sites, which a fix can change.
    DEFAULT = enum.auto()  # Made with no device.
    ATTRIBUTE = enum.auto()  # Read from a plain attribute, which does not move with its module.
    PINNED = enum.auto()  # Put on a hard-coded, global or cached device.


FOLLOWING = frozenset({Role.INPUT, Role.WEIGHT})


@dataclass(frozen=True)
class Home:
    """One reason for a tensor to be where it is."""

    role: Role
    key: Hashable = None

    @property
    def on_cpu(self) -> bool:
        return self.role in (Role.DEFAULT, Role.ATTRIBUTE, Role.HOST)


@dataclass(frozen=True, kw_only=True)
class Site(Home):
    """The expression that fixed a tensor's device, in one call of its function."""

    node: ast.expr
    frame: Frame
    is_read: bool = False  # The tensor was made before this call, and the expression only reads it.

    @property
    def lender(self) -> Value:
        """The `x` of a factory's `dtype=x.dtype`."""
        match isinstance(self.node, ast.Call) and argument(self.node, None, "dtype"):
            case ast.Attribute(value=source, attr="dtype"):
                return self.frame.values.get(source, PLAIN)
        return PLAIN


# The `classes` of a parameter or buffer, which moves with its module.
REGISTERED: frozenset[Class | str] = frozenset({"Parameter"})
HOST, GPU = Home(Role.HOST), Home(Role.GPU)


@dataclass(frozen=True)
class Value:
    kind: Kind
    homes: frozenset[Home] = frozenset()
    sure: bool = True  # It is of this kind on every path, and so never None.
    presumed: bool = False  # Only a parameter's name, or being a layer's result, suggests a tensor.
    rank: int | None = None
    element: bool = False  # Picked by position from a tensor of unknown rank, so it may be 0-dim.
    integral: bool = False  # Known to hold integers or booleans.
    items: tuple[Value, ...] = ()
    ordered: bool = False  # `items` has one entry for each position.
    # It was computed from one tensor, so its parts are where that is, lengths and sizes aside.
    uniform: bool = False
    classes: frozenset[Class | str] = frozenset()

    @classmethod
    def at(cls, kind: Kind, role: Role, key: Hashable) -> Value:
        return cls(kind, frozenset({Home(role, key)}))

    @property
    def is_tensor(self) -> bool:
        return self.kind in (Kind.ARRAY, Kind.TENSOR)

    @property
    def may_be_scalar(self) -> bool:
        return self.rank == 0 or self.element

    @property
    def sites(self) -> list[Site]:
        return [home for home in self.homes if isinstance(home, Site)]

    @property
    def off_cpu(self) -> frozenset[Home]:
        """The homes that can be a GPU."""
        return frozenset(home for home in self.homes if not home.on_cpu)

    def leaves(self) -> Iterator[Value]:
        """This value or, for a container, all that it holds."""
        if self.kind is not Kind.CONTAINER:
            yield self
        for item in self.items:
            yield from item.leaves()

    def part(self, name: Hashable) -> Value:
        """A field or item of something unknown. Two parts need not be on one device."""
        if self.uniform and (name == 0 or (isinstance(name, str) and not names_lengths(name))):
            return self
        homes = (h if h.on_cpu else Home(_part_role(h), (h, name)) for h in self.homes)
        return Value(Kind.UNKNOWN, frozenset(homes))

    def item(self, position: int | None = None) -> Value:
        """What unpacking, iterating or an integer index gives."""
        if self.kind is Kind.CONTAINER:
            if self.ordered and position is not None and abs(position) < len(self.items):
                return self.items[position]
            return join(self.items)
        if self.is_tensor:
            rank = self.rank - 1 if self.rank else None
            return replace(self, rank=rank, element=rank is None)
        return self.part(position or 0) if self.kind is Kind.UNKNOWN else self


PLAIN, NUMPY, UNKNOWN = Value(Kind.PLAIN), Value(Kind.NUMPY), Value(Kind.UNKNOWN)


def _part_role(home: Home) -> Role:
    return Role.OPAQUE if isinstance(home, Site) else home.role


def container(items: Iterable[Value], ordered: bool = False) -> Value:
    held = tuple(items)
    if len(held) > (_MAX_ITEMS if ordered else 1):
        held, ordered = (join(held),), False
    return Value(Kind.CONTAINER, items=held, ordered=ordered)


NUMBERS = container([PLAIN])


def join(values: Iterable[Value]) -> Value:
    """A value that can be any of these."""
    options = list(values)
    options = list(dict.fromkeys(options)) if len(options) > 1 else options
    if len(options) < 2:
        return options[0] if options else UNKNOWN
    kind = max(value.kind for value in options)
    best = [value for value in options if value.kind is kind]
    if kind is Kind.CONTAINER:
        others = [value for value in options if value.kind is not kind and value.sites]
        if not others and all(v.ordered and len(v.items) == len(best[0].items) for v in best):
            return container(map(join, zip(*(v.items for v in best), strict=True)), ordered=True)
        return container([*(item for value in best for item in value.items), *others])
    ranks = {value.rank for value in best}
    return Value(
        kind,
        frozenset(home for value in options for home in value.homes),
        sure=all(v.sure and (v.kind is kind or v.is_tensor) for v in options),
        rank=ranks.pop() if len(ranks) == 1 else None,
        element=len(ranks) > 0 and any(value.may_be_scalar for value in best),
        integral=all(value.integral for value in best),
        classes=frozenset(entry for value in best for entry in value.classes),
    )
