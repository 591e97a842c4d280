"""Sites that must move together, and whether anything calls for moving them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import cached_property

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.control import accompanies
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.results import result_meetings
from rewriter.analysis.devices.spellings import factory_name, names_lengths
from rewriter.analysis.devices.trace import Contact, Fate, Meeting
from rewriter.analysis.devices.values import FOLLOWING, Home, Kind, Role, Site

_HOST_WORDS = r"(?i)(?<![a-z])(cpu|host|offload\w*|ram)(?![a-z])"
_WHOLE_DATASET = r"(?i)dataset|loader"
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
        """Those with tensors outside the group."""
        found = dict.fromkeys(m for site in self.sites for m in self.root.trace.meetings[site])
        return [meeting for meeting in found if self._homes_met(meeting)]

    @cached_property
    def faults(self) -> list[Meeting]:
        """The meetings that call for a fix: those that raise or, if none does, those that copy."""
        if self.role is Role.PINNED:
            return list(filter(self._defies_pin, self.meetings))
        raising = [meeting for meeting in self._with_followers if meeting.contact.raises]
        return raising or ([] if self.reason_to_stay else self._with_followers)

    @property
    def raises(self) -> bool:
        return any(fault.contact.raises for fault in self.faults)

    @cached_property
    def certain_fault(self) -> Meeting | None:
        """One that raises whenever the tensors are made, so that no working call can be harmed."""
        raising = (fault for fault in self.faults if fault.contact.raises)
        return next((f for f in raising if all(_follows(f, site) for site in self.sites)), None)

    @cached_property
    def target(self) -> frozenset[Home] | None:
        """The homes of the tensor to follow. None if the group meets tensors that can be apart."""
        if self.certain_fault:
            return self._homes_met(self.certain_fault)
        homes, places = self._homes_met(self.faults[0]), self.root.trace.places
        # A store copies across devices, so it puts no demand on the buffer.
        binding = (m for m in self.meetings if m.contact not in (Contact.FILLED, Contact.RESULT))
        agree = all(places(self._homes_met(meeting)) <= places(homes) for meeting in binding)
        return homes if agree else None

    @cached_property
    def reason_to_stay(self) -> str:
        """Why code that runs as it is, if with copies between devices, is left alone."""
        meetings = self._with_followers
        contacts = {meeting.contact for meeting in meetings}
        names = {factory_name(site.frame.module, site.node) for site in self.sites}
        blocking = {Fate.HOST, Fate.MOVED, Fate.ESCAPES, Fate.COPIED_INTO, Fate.RANDOM}
        if contacts == {Contact.COPIED}:
            blocking |= {Fate.RETURNED, Fate.READ}
        if fate := next((fate for fate in Fate if fate in blocking & self.fates), None):
            return f"it {fate.value}"
        if any(meeting.contact is Contact.SCALAR for meeting in self.meetings) and not meetings:
            return "it meets other tensors only one number at a time, which works from the CPU"
        if not meetings or self.role is Role.PINNED:
            return "it meets no tensor that follows the input or the module"
        if contacts == {Contact.COPIED} and not names <= operators.COMPUTED_FACTORIES:
            return "it works from the CPU, and its data would be copied either way"
        if not all(map(_is_plainly_tensor, meetings)):
            return "it works from the CPU, and what it meets may not be a tensor"
        if None in names or self._looks_deliberate(meetings):
            return "it works from the CPU, and may be kept there on purpose"
        return ""

    def _homes_met(self, meeting: Meeting) -> frozenset[Home]:
        return meeting.other.value.off_cpu.difference(self.sites)

    @cached_property
    def _with_followers(self) -> list[Meeting]:
        """The meetings with tensors that go where the input, the module or a named device is."""
        trace = self.root.trace
        return [
            meeting
            for meeting in self.meetings
            if meeting.contact is not Contact.SCALAR
            and trace.roles(meeting.other.value.off_cpu) & {*FOLLOWING, Role.PINNED}
            # After `if cuda: t = t.cuda()`, it may be only the moved `t` that gets this far.
            and not (Fate.MOVED in self.fates and meeting.operand.value.off_cpu)
            and not (Fate.HOST in self.fates and _may_work(meeting))
        ]

    def _defies_pin(self, meeting: Meeting) -> bool:
        other = meeting.other.value
        if not self.root.trace.is_as_given(other):
            return False
        if meeting.contact is Contact.FILLED:  # A configured device may be a place to offload to.
            is_cuda = all("cuda" in site.frame.text(site.node) for site in self.sites)
            return is_cuda and any(home.role is Role.WEIGHT for home in other.homes)
        return meeting.contact is Contact.OPERATOR and not other.may_be_scalar

    def _looks_deliberate(self, meetings: list[Meeting]) -> bool:
        trace = self.root.trace
        stored = (m.frame.text(m.other.node) for m in meetings if m.contact is Contact.FILLED)
        bodies = {site.frame.text(site.frame.function) for site in self.sites}
        lines = (line for body in bodies for line in body.splitlines() if not names_lengths(line))
        # The caller may combine it with another result, which has no reason to move.
        left_behind = (
            site.on_cpu
            and Fate.RETURNED in trace.fates[site]
            and not Group(self.root, [site])._with_followers
            for site in trace.sites
            if site not in self.sites
        )
        # A function can do other work on the host, and still have a stand-in for a GPU result.
        stands_in = all(m.contact is Contact.RESULT for m in meetings) and any(
            result.value.off_cpu for result in self.root.returns
        )
        return (
            any(".detach()" in text for text in stored)
            or any(re.search(_WHOLE_DATASET, site.frame.text(site.node)) for site in self.sites)
            or (not stands_in and any(re.search(_HOST_WORDS, line) for line in lines))
            or (Fate.RETURNED in self.fates and any(left_behind))
        )


def _may_work(meeting: Meeting) -> bool:
    """Whether the other may be a number, or the error is caught."""
    around = meeting.frame.module.ancestors(meeting.node)
    is_caught = any(isinstance(node, ast.Try) and node.handlers for node in around)
    return is_caught or meeting.other.value.presumed


def _is_plainly_tensor(meeting: Meeting) -> bool:
    other = meeting.other.value
    may_be_array = other.presumed or "numpy" in meeting.frame.module.words
    return other.kind is Kind.TENSOR or not may_be_array


def _follows(meeting: Meeting, site: Site) -> bool:
    """Whether a meeting happens in every call in which a site is evaluated."""
    node: ast.AST = meeting.node
    for frame in meeting.frame.stack:
        if frame in site.frame.stack:
            below = site.frame.stack[: site.frame.stack.index(frame)]
            made = (below and below[-1].call) or site.node
            return accompanies(frame.module, node, made, loops_run=True)
        if not (frame.call and accompanies(frame.module, node, frame.function, loops_run=True)):
            break
        node = frame.call
    return False


def groups(root: Frame) -> list[Group]:
    """The sites of one run, each in one group."""
    trace = root.trace
    for meeting in result_meetings(root):
        trace.meet(meeting)
    sites = [site for site in trace.sites if not _is_chosen_by_device(site)]
    faulty = [site for site in sites if Group(root, [site]).faults]
    found: list[set[Site]] = []
    # A 0-dim operand is tied to what it meets, but not the reverse, so the faulty ones go first.
    for seed in faulty:
        members = trace.tied_to(seed)
        touched = [other for other in found if other & members]
        found = [*(other for other in found if other not in touched), members.union(*touched)]
    for seed in sites:
        if not any(seed in members for members in found):
            found.append(trace.tied_to(seed).difference(*found))
    return [Group(root, sorted(members, key=trace.sites.index)) for members in found]


def _is_chosen_by_device(site: Site) -> bool:
    """Whether a CPU tensor is made in a branch that was taken after looking at a device."""
    around = site.frame.module.ancestors(site.node)
    tests = (site.frame.text(n.test) for n in around if isinstance(n, ast.If | ast.IfExp))
    return site.on_cpu and any(re.search(_DEVICE_TEST, test) for test in tests)
