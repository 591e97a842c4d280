"""What happens to each tensor in one run of a function and of the helpers that it calls."""

from __future__ import annotations

import ast
import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import TYPE_CHECKING

from rewriter.analysis.devices.values import FOLLOWING, HOST, Home, Kind, Role, Site, Value

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame


class Contact(enum.Enum):
    """How a tensor meets another, and so what happens if their devices differ."""

    OPERATOR = enum.auto()  # It raises.
    INDEXED = enum.auto()  # The other is its index, and it raises.
    FILLED = enum.auto()  # The other is copied into it.
    COPIED = enum.auto()  # It is an index of the other or is stored in it, and is copied over.
    PASSED = enum.auto()  # Both go to code that is not at hand, which most likely raises.
    RESULT = enum.auto()  # It is returned in place of a tensor that follows the other.
    REPLACES = enum.auto()  # It becomes a weight in place of the other.
    SCALAR = enum.auto()  # It has no dims, and works from the CPU.

    @property
    def raises(self) -> bool:
        return self in (Contact.OPERATOR, Contact.INDEXED)


class Fate(enum.Enum):
    """Something else that is done with a tensor. The value completes "it ..."."""

    HOST = "is needed on the CPU"
    MOVED = "is moved later"
    ESCAPES = "goes to code that cannot be followed"
    RETURNED = "is returned"
    COPIED_INTO = "is the target of an explicit copy"
    READ = "is read into Python"
    RANDOM = "takes part in a random draw"
    WRITTEN = "is changed in place"


@dataclass(frozen=True)
class Operand:
    node: ast.expr
    value: Value


@dataclass(frozen=True)
class Meeting:
    contact: Contact
    frame: Frame
    node: ast.expr | ast.stmt
    operand: Operand
    other: Operand
    in_place: bool = False  # The operand is written to, so a copy of it will not do.
    one_dtype: bool = False


@dataclass
class Trace:
    meetings: dict[Site, list[Meeting]] = field(default_factory=lambda: defaultdict(list))
    fates: dict[Site, set[Fate]] = field(default_factory=lambda: defaultdict(set))
    # The sites that must move if this one does.
    ties: dict[Site, set[Site]] = field(default_factory=lambda: defaultdict(set))
    sites: list[Site] = field(default_factory=list)
    # Homes of tensors that the code sends to a named device, and so expects to be elsewhere.
    sent: set[Home] = field(default_factory=set)
    calls_followed: int = 0
    _leaders: dict[Home, Home] = field(default_factory=dict)

    def place(self, home: Home) -> Home:
        """One home that stands for all that operators have shown to be on the same device."""
        while home in self._leaders:
            home = self._leaders[home]
        return home

    def places(self, homes: Iterable[Home]) -> set[Home]:
        return set(map(self.place, homes))

    def roles(self, homes: Iterable[Home]) -> set[Role]:
        """The roles of these homes, and of all others on their devices."""
        places = self.places(homes)
        return {home.role for home in (*places, *self._leaders) if self.place(home) in places}

    def is_as_given(self, value: Value) -> bool:
        """Whether a tensor is where the caller put the input or the module, and is used there."""
        return all(home.role in FOLLOWING and home not in self.sent for home in value.homes)

    def tied_to(self, site: Site) -> set[Site]:
        """A site, and all that must move if it does."""
        found, queue = {site}, [site]
        while queue:
            fresh = self.ties[queue.pop()] - found
            found |= fresh
            queue += fresh
        return found

    def note(self, fate: Fate, *values: Value) -> None:
        for site in (site for value in values for leaf in value.leaves() for site in leaf.sites):
            self.fates[site].add(fate)

    def meet(self, meeting: Meeting) -> None:
        """Record that the operand's device bears on the other's."""
        other = meeting.other.value
        binds = meeting.contact is not Contact.FILLED and (
            other.rank != 0 or meeting.contact is Contact.OPERATOR
        )
        for site in meeting.operand.value.sites:
            if other.off_cpu - {site}:
                self.meetings[site].append(meeting)
            if HOST in other.homes and (binds or meeting.contact is Contact.FILLED):
                self.fates[site].add(Fate.HOST)

    def tie(self, leader: Value, follower: Value) -> None:
        for site in leader.sites:
            self.ties[site].update(
                s for s in follower.sites if s.on_cpu == site.on_cpu and s.frame.trace is self
            )

    def combine(
        self,
        frame: Frame,
        node: ast.expr | ast.stmt,
        operands: Sequence[Operand],
        *,
        in_place: bool = False,
        scalars_mix: bool = True,
        one_dtype: bool = False,
    ) -> Value | None:
        """Record an operator that needs its tensors on one device. None if it has no tensor."""
        tensors = [
            Operand(operand.node, leaf)
            for operand in operands
            for leaf in operand.value.leaves()
            if leaf.is_tensor
        ]
        if not tensors:
            return None
        if any(operand.value.kind is Kind.NUMPY for operand in operands):
            self.note(Fate.HOST, *(tensor.value for tensor in tensors))
        target = tensors[0] if in_place and operands[0].value.is_tensor else None

        def is_bound(tensor: Operand) -> bool:
            return tensor is target or not scalars_mix or tensor.value.rank != 0

        for one, other in permutations(tensors, 2):
            if is_bound(other):
                self.tie(one.value, other.value)
            free = scalars_mix and one is not target and one.value.may_be_scalar
            contact = Contact.SCALAR if free else Contact.OPERATOR
            self.meet(Meeting(contact, frame, node, one, other, one is target, one_dtype))
        bound = [tensor.value for tensor in tensors if is_bound(tensor)]
        self._unite(home for value in bound for home in value.off_cpu)
        return _result([tensor.value for tensor in tensors], bound)

    def _unite(self, homes: Iterable[Home]) -> None:
        places = list(self.places(homes))
        for place in places[1:]:
            self._leaders[place] = places[0]


def _firmness(value: Value) -> int:
    """How little a fix can change a tensor's device. A result follows its firmest operands."""
    return min((0 if h.on_cpu else 1 if isinstance(h, Site) else 2 for h in value.homes), default=0)


def _result(tensors: list[Value], bound: list[Value]) -> Value:
    firmest = max(map(_firmness, tensors))
    leading = [value for value in tensors if _firmness(value) == firmest]
    leading = [value for value in leading if value in bound] or leading
    ranks = [value.rank for value in tensors if value.rank is not None]
    rank = max(ranks) if len(ranks) == len(tensors) else None
    return replace(
        max(tensors, key=lambda value: value.kind),
        homes=frozenset(home for value in leading for home in value.homes),
        sure=any(value.sure for value in tensors),
        rank=rank,
        element=rank is None and all(value.may_be_scalar for value in tensors),
        integral=False,
        presumed=all(value.presumed for value in leading),
    )
