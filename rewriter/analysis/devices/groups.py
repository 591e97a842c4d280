"""Sites that must move together, and whether anything calls for moving them."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.anchors import anchors_at, anchors_with
from rewriter.analysis.devices.evidence import accompanies, position
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.tensors import factory_name
from rewriter.analysis.devices.trace import Contact, Fate, Meeting, Operand
from rewriter.analysis.devices.values import Home, Kind, Role, Site, Value, names_lengths

_FOLLOWING = {Role.INPUT, Role.WEIGHT}
_HOST_WORDS = r"(?i)(?<![a-z])(cpu|host|offload\w*|ram)(?![a-z])"
# These give the first state of a recurrent layer, to a caller that passes it back in.
_STATE_MAKERS = r"(?i)(init|zero|begin|start|reset|blank|empty).*(hidden|state)"
_DEVICE_TEST = r"(?i)cuda|gpu|cpu|device"


@dataclass
class Group:
    root: Frame
    sites: list[Site]

    @property
    def role(self) -> Role:
        roles = {site.role for site in self.sites}
        return Role.ATTRIBUTE if Role.ATTRIBUTE in roles else self.sites[0].role

    @cached_property
    def fates(self) -> set[Fate]:
        return {fate for site in self.sites for fate in self.root.trace.fates[site]}

    @cached_property
    def meetings(self) -> list[Meeting]:
        """Those with tensors outside the group, the ones that raise first."""
        found = dict.fromkeys(m for site in self.sites for m in self.root.trace.meetings[site])
        outside = (m for m in found if not m.other.value.off_cpu <= set(self.sites))
        return sorted(outside, key=lambda meeting: not meeting.contact.raises)

    @cached_property
    def faults(self) -> list[Meeting]:
        """The meetings that call for a fix."""
        if self.role is Role.PINNED:
            return [meeting for meeting in self.meetings if self._defies_pin(meeting)]
        found = [m for m in self.meetings if m.contact is not Contact.SCALAR and self._follows(m)]
        if Fate.MOVED in self.fates:  # After `if cuda: t = t.cuda()`, which `t` is it that meets?
            found = [meeting for meeting in found if not meeting.operand.value.off_cpu]
        raising = [meeting for meeting in found if meeting.contact.raises]
        return raising or ([] if self.reason_to_stay(found) else found)

    def _follows(self, meeting: Meeting) -> bool:
        """Whether the other tensor goes wherever the input, the module or a named device is."""
        trace, other = self.root.trace, meeting.other.value
        roles = {role for place in trace.places(other.off_cpu) for role in trace.roles(place)}
        return not roles.isdisjoint({*_FOLLOWING, Role.PINNED})

    def _defies_pin(self, meeting: Meeting) -> bool:
        other = meeting.other.value
        roles = {home.role for home in other.homes}
        if not roles <= _FOLLOWING or not other.homes.isdisjoint(self.root.trace.sent):
            return False
        if meeting.contact is Contact.FILLED:
            return Role.WEIGHT in roles
        return meeting.contact is Contact.OPERATOR and not other.may_be_scalar

    def reason_to_stay(self, meetings: list[Meeting]) -> str:
        """Why code that works as it is, with copies between devices, may be meant to."""
        contacts = {meeting.contact for meeting in meetings}
        if blocking := self.fates & {Fate.HOST, Fate.MOVED, Fate.ESCAPES, Fate.RANDOM}:
            return f"it {min(blocking, key=list(Fate).index).value}"
        if not meetings:
            return "it meets no tensor that follows the input or the module"
        names = {factory_name(site.frame.module, site.node) for site in self.sites}
        if contacts == {Contact.COPIED}:
            if blocking := self.fates & {Fate.RETURNED, Fate.READ}:
                return f"it works from the CPU, and {min(blocking, key=list(Fate).index).value}"
            if not names <= operators.COMPUTED_FACTORIES:
                return "it works from the CPU, and its data would be copied either way"
        if any(site.is_read for site in self.sites):
            return "it works from the CPU, and outlives the call"
        if not all(map(self._is_plainly_tensor, meetings)):
            return "it works from the CPU, and what it meets may not be a tensor"
        texts = {s.frame.module.source.segment(s.frame.function) for s in self.sites}  # type: ignore[arg-type]
        detached = any(
            ".detach()" in ast.unparse(meeting.other.node)
            for meeting in meetings
            if meeting.contact is Contact.FILLED
        )
        if detached or any(re.search(_HOST_WORDS, text) for text in texts):
            return "it works from the CPU, and may be kept there on purpose"
        return ""

    @staticmethod
    def _is_plainly_tensor(meeting: Meeting) -> bool:
        other = meeting.other.value
        return other.kind is Kind.TENSOR or not (
            other.presumed or "numpy" in meeting.frame.module.words
        )

    def is_certain(self, meeting: Meeting) -> bool:
        """Whether the meeting follows whenever the tensors are made, and raises."""
        return meeting.contact.raises and all(
            _always_follows(meeting, site)
            for site in self.sites
            if site in meeting.operand.value.homes or meeting.frame is site.frame
        )

    @cached_property
    def target(self) -> frozenset[Home] | None:
        """The homes of the tensor to follow. None if the group meets tensors that can be apart."""
        trace, members = self.root.trace, set(self.sites)
        certain = next(filter(self.is_certain, self.faults), None)
        homes = (certain or self.faults[0]).other.value.off_cpu - members
        if certain:
            return homes
        # A store copies across devices, so it puts no demand on the buffer.
        bound = (m for m in self.meetings if m.contact not in (Contact.FILLED, Contact.RESULT))
        places = trace.places(homes)
        agree = all(trace.places(m.other.value.off_cpu - members) <= places for m in bound)
        return homes if agree else None


def _always_follows(meeting: Meeting, site: Site) -> bool:
    """Compares the two in the innermost call that holds both, and in each call on the way down."""
    node: ast.AST = meeting.node
    for frame in meeting.frame.stack:
        if frame in site.frame.stack:
            below = site.frame.stack[: site.frame.stack.index(frame)]
            made = below[-1].call if below else site.node
            return accompanies(frame.module, node, made or site.node, loops_run=True)
        if not accompanies(frame.module, node, frame.function, loops_run=True) or not frame.call:
            return False
        node = frame.call
    return False


def groups(root: Frame) -> list[Group]:
    """The sites of one run, each in one group."""
    trace = root.trace
    for meeting in _results(root):
        trace.meet(meeting)
    sites = [site for site in trace.sites if not _is_chosen_by_device(site)]
    found: list[set[Site]] = []
    # A 0-dim operand is tied to what it meets, but not the reverse, so those that meet go first.
    for seed in sorted(sites, key=lambda site: not Group(root, [site]).faults):
        if any(seed in members for members in found):
            continue
        members, queue = {seed}, [seed]
        while queue:
            fresh = trace.ties[queue.pop()] - members
            members |= fresh
            queue += fresh
        if Group(root, [seed]).faults:
            members = members.union(*(other for other in found if other & members))
            found = [other for other in found if not other & members]
        found.append(members.difference(*found))
    return [Group(root, sorted(members, key=trace.sites.index)) for members in found]


def _is_chosen_by_device(site: Site) -> bool:
    """Whether a CPU tensor is made in a branch that was taken after looking at a device."""
    tests = (
        n.test for n in site.frame.module.ancestors(site.node) if isinstance(n, ast.If | ast.IfExp)
    )
    return site.on_cpu and any(re.search(_DEVICE_TEST, ast.unparse(test)) for test in tests)


def _stays_on_one_device(frame: Frame) -> bool:
    does_host_work = re.search(r"\.(tolist|item|numpy)\(", ast.unparse(frame.function))
    is_spread = frame.method and frame.program.is_spread(frame.method.owner)
    return not (does_host_work or is_spread)


def _is_host_data(value: Value) -> bool:
    """Whether a tensor holds numbers that Python or numpy worked out."""
    return any(
        factory_name(site.frame.module, site.node)
        in {*operators.DATA_FACTORIES, *operators.HOST_FACTORIES}
        and any(
            isinstance(part, ast.Name)
            for data in getattr(site.node, "args", [])
            for part in ast.walk(data)
        )
        for site in value.sites
    )


def _results(root: Frame) -> Iterator[Meeting]:
    """A result is expected where other paths leave theirs, or where a module's input is."""
    slots: dict[int, list[Operand]] = defaultdict(list)
    for returned in root.returns:
        value = returned.value
        nodes = getattr(returned.node, "elts", [])
        for number, item in enumerate(
            value.items if value.ordered and value.kind is Kind.CONTAINER else [value]
        ):
            node = nodes[number] if len(nodes) == len(value.items) > 0 else returned.node
            slots[number] += [Operand(node, leaf) for leaf in item.leaves()]
    for results in slots.values():
        for result in results:
            if not any(site.on_cpu for site in result.value.sites) or names_lengths(
                ast.unparse(result.node)
            ):
                continue
            others = [
                r.value
                for r in results
                if r.value.off_cpu and (r is result or r.node is not result.node)
            ]
            if root.is_forward and _stays_on_one_device(root) and not _is_host_data(result.value):
                others += [anchor.value for anchor in anchors_at(root, result.node)]
            elif re.search(_STATE_MAKERS, getattr(root.function, "name", "")):
                others += [
                    a.value for a in anchors_at(root, result.node) if "weight_ih" in a.device
                ]
            site = result.value.sites[0]
            at_hand = [o for o in others if anchors_with(site.frame, site.node, o.off_cpu)]
            for other in (at_hand or others)[:1]:
                follower = Operand(result.node, Value(Kind.TENSOR, other.off_cpu))
                yield Meeting(Contact.RESULT, root, result.node, result, follower)
