"""For each group of tensors on the wrong device, where to say the right one."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from rewriter.analysis.devices.anchors import anchors_at, anchors_with
from rewriter.analysis.devices.candidates import runs_on_host
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.groups import Group
from rewriter.analysis.devices.program import program_for
from rewriter.analysis.devices.runs import Runs
from rewriter.analysis.devices.trace import Contact, Fate, Meeting
from rewriter.analysis.devices.values import Home, Role, Site, Value
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode

# Stored, spelled-out or numbered devices. A plain argument may be another name for one of them.
_OWN_DEVICE = r"self\.|'cuda:|\d|[A-Z]|\w+\d$"


@dataclass(frozen=True)
class Placement:
    node: ast.expr
    device: str
    is_copy: bool  # The node only carries the tensor, and a copy of it is moved.
    came_from_there: bool = False  # The node is a method of a tensor that is on the device.

    @property
    def is_guarded(self) -> bool:
        return self.device.endswith(("else None", ", None)"))


@dataclass(frozen=True)
class Plan:
    """With no placements, `reason` says why the group is left as it is."""

    group: Group
    placements: tuple[Placement, ...] = ()
    reason: str = ""


@lru_cache(maxsize=1)
def plans(module: Module) -> list[Plan]:
    """What to do about each group of tensors that the file's functions make or move."""
    if "torch" not in module.source.text:
        return []
    planner = _Planner(module)
    return list(filter(None, map(planner.plan, planner.runs.groups)))


def anchor_for(module: Module, node: ast.expr) -> str | None:
    """What to write in place of an expression, for the device where its value is used.

    The expression gives a tensor, or a device that a tensor is put on. The answer, such as
    `x.device`, names a tensor that the value meets, or that an operator shows to be beside it.
    """
    if (function := module.function(node)) is None:
        return None
    frame = program_for(module).run(module, function)
    homes = frame.values[node].off_cpu if node in frame.values else frozenset()
    return next((a.device for a in anchors_with(frame, node, homes) if a.value.sure), None)


class _Planner:
    def __init__(self, module: Module) -> None:
        self._module, self.runs = module, Runs(module)

    def plan(self, group: Group) -> Plan | None:
        """None where there is nothing to say, or another run says it."""
        root = group.root
        if runs_on_host(root.module, root.function):
            return None
        if not group.faults:
            return Plan(group, reason=group.reason_to_stay) if self._needs_reason(group) else None
        if all(self._meets_only_host_tensors(site, root) for site in group.sites):
            return None
        if settled := list(filter(self._is_helpers_own, group.sites)):
            # Those of this file are fixed in this round, and the rest is looked at in the next.
            group = Group(root, [site for site in group.sites if site not in settled])
            in_this_file = any(site.frame.module is self._module for site in settled)
            if in_this_file or not group.sites or not group.certain_fault:
                return None
        if group.role is Role.PINNED and _is_model_parallel(root):
            plan = Plan(group, reason="the class spreads its work over several devices")
        elif placements := self._placements(group):
            return Plan(group, tuple(dict.fromkeys(placements)))
        else:
            plan = Plan(group, reason="no name there is certain to be the tensor that it meets")
        return plan if root.module is self._module else None

    def _needs_reason(self, group: Group) -> bool:
        root = group.root
        if root.module is not self._module or any(s.frame is not root for s in group.sites):
            return False
        statement = root.text(root.module.statement(group.sites[0].node))
        return not (Fate.MOVED in group.fates and ".to(" in statement)

    def _meets_only_host_tensors(self, site: Site, root: Frame) -> bool:
        """Whether every caller of a private function first brings its arguments to the CPU."""
        others = [group for _, group in self.runs.twins(site)]
        on_host = all(Fate.HOST in group.fates and not group.faults for group in others)
        return bool(others) and on_host and self.runs.shows_all_arguments(site, root)

    def _is_helpers_own(self, site: Site) -> bool:
        """Whether a helper's own body shows the fault, so that it is dealt with there."""
        frame = site.frame
        if frame.caller is None or not isinstance(frame.function, FunctionNode):
            return False
        return any(
            group.faults and (frame.module is not self._module or self._placements(group))
            for group in self.runs.of(frame.module, frame.function)
            if any(twin.node is site.node and twin.frame is group.root for twin in group.sites)
        )

    def _placements(self, group: Group) -> list[Placement]:
        can_copy = group.raises and group.role is not Role.PINNED
        return self._at_sites(group) or (self._at_meetings(group) if can_copy else [])

    def _at_sites(self, group: Group) -> list[Placement]:
        """Every tensor of the group is made on the device, or moved as a helper returns it."""
        target, fates = group.target, group.fates
        if target is None or (Fate.ESCAPES in fates and not group.certain_fault):
            return []
        if Fate.HOST in fates and group.role is not Role.PINNED:
            return []
        if Fate.WRITTEN in fates and any(site.is_read for site in group.sites):
            return []  # The write would go to a copy of the attribute.
        by_call: dict[ast.Call | None, list[Site]] = defaultdict(list)
        for site in group.sites:
            by_call[site.frame.outermost_call].append(site)
        placements: list[Placement] = []
        for call, sites in by_call.items():
            found = [self._at_site(group, site, target) for site in sites]
            if call and not all(found):
                found = [self._at_call(group, call, target)]
            if not all(found):
                return []
            placements += filter(None, found)
        return placements

    def _at_site(self, group: Group, site: Site, target: frozenset[Home]) -> Placement | None:
        frame, twins = site.frame, self.runs.twins(site)
        if frame.module is not self._module:
            return None
        devices = _devices(group, frame, site.node, target)
        if frame is not group.root:
            for twin, its_group in twins:
                devices = self._suitable(devices, twin, its_group)
        elif not group.raises and any(_relies_on_cpu(*twin) for twin in twins):
            return None
        if not devices:
            return None
        match site.node:
            case ast.Call(func=ast.Attribute(value=source)) if source in frame.values:
                places = frame.trace.places(frame.values[source].homes)
                is_there = bool(places) and places <= frame.trace.places(target)
                return Placement(site.node, devices[0], site.is_read, is_there and not frame.caller)
        return Placement(site.node, devices[0], site.is_read)

    def _suitable(self, devices: list[str], site: Site, group: Group) -> list[str]:
        """Those of the devices that also suit another run of the helper that holds a site."""
        if group.faults and group.target and Fate.HOST not in group.fates:
            valid = _devices(group, site.frame, site.node, group.target)
            return [device for device in devices if device in valid]
        harmless = {Fate.MOVED, Fate.WRITTEN}
        if self.runs.is_followed(group.root):
            harmless.add(Fate.RETURNED)
        if group.root.name == "__init__":  # The weights are still on the CPU, so nothing changes.
            harmless.add(Fate.ESCAPES)
        if group.meetings or _relies_on_cpu(site, group) or not group.fates <= harmless:
            return []
        if self.runs.shows_all_arguments(site, group.root):
            return devices
        valid = [anchor.device for anchor in anchors_at(site.frame, site.node)]
        return [device for device in devices if device in valid]

    def _at_call(self, group: Group, call: ast.Call, target: frozenset[Home]) -> Placement | None:
        """A helper's result is moved, if the group neither goes into the helper nor fails in it."""
        goes_in = any(_carries(group, part) for part in ast.walk(call) if part is not call)
        fails_inside = any(fault.frame.outermost_call is call for fault in group.faults)
        if goes_in or fails_inside or group.role is Role.PINNED:
            return None
        return self._copy(group, call, target)

    def _at_meetings(self, group: Group) -> list[Placement]:
        """The group stays on the CPU, and each operator that would raise is given a copy."""
        copies: list[Placement] = []
        for fault in group.faults:
            homes = fault.other.value.off_cpu
            found = [self._copy(group, node, homes) for node in _carriers(group, fault)]
            if not found or not all(found):
                return []
            copies += filter(None, found)
        # What holds a moved part is no longer on the CPU, or is seen to in the next round.
        around = {outer for copy in copies for outer in self._module.ancestors(copy.node)}
        return [copy for copy in copies if copy.node not in around]

    def _copy(self, group: Group, node: ast.expr, target: frozenset[Home]) -> Placement | None:
        root = group.root
        value, devices = root.values[node], _devices(group, root, node, target)
        if root.module is self._module and value.is_tensor and value.sure and devices:
            return Placement(node, devices[0], is_copy=True)
        return None


def _devices(group: Group, frame: Frame, at: ast.expr, homes: frozenset[Home]) -> list[str]:
    found = anchors_with(frame, at, homes)
    if group.role is Role.PINNED:
        # The old code may work, so only a sure twin of its device will do.
        found = [a for a in found if a.has_dims and frame.trace.is_as_given(a.value)]
    if all(fault.other.value.presumed for fault in group.faults):
        # If it turns out to be a number, the group must stay on the CPU.
        found = [a for a in found if a.value.presumed]
    return [a.device for a in found if a.value.sure or _suits_guard(group, a.value, homes)]


def _suits_guard(group: Group, anchor: Value, homes: frozenset[Home]) -> bool:
    """Whether a reference that may not be a tensor can give the device, behind a test."""
    if anchor.homes.isdisjoint(homes):
        return False
    if group.certain_fault:
        return True
    # None would part a group. A guard is clutter if it only saves a copy, or if a move will do.
    only_copies = all(fault.contact is Contact.COPIED for fault in group.faults)
    return len(group.sites) == 1 and not only_copies and (anchor.presumed or not group.raises)


def _is_model_parallel(frame: Frame) -> bool:
    named = frame.program.named_devices(frame.method.owner) if frame.method else set()
    return sum(bool(re.match(_OWN_DEVICE, text)) for text in named) > 1


def _relies_on_cpu(site: Site, group: Group) -> bool:
    """Whether a caller needs a helper's tensor on the CPU, or combines it with its own there."""
    is_combined = any(site.frame not in other.frame.stack for other in group.sites)
    return Fate.HOST in group.fates or (is_combined and not group.certain_fault)


def _carries(group: Group, node: ast.AST) -> bool:
    """Whether an expression of the outermost function holds a tensor of the group."""
    value = group.root.values.get(node) if isinstance(node, ast.expr) else None
    return value is not None and any(set(leaf.sites) & set(group.sites) for leaf in value.leaves())


def _carriers(group: Group, fault: Meeting) -> list[ast.expr]:
    """The expressions of the outermost function that bring the group to a meeting."""
    nodes = [fault.operand.node]
    if call := fault.frame.outermost_call:
        made_inside = any(site.frame.outermost_call is call for site in group.sites)
        if made_inside or group.fates & {Fate.WRITTEN, Fate.HOST}:
            return []
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
    parts = [part for node in nodes for part in getattr(node, "elts", [node])]
    return [] if fault.in_place else [part for part in parts if _carries(group, part)]
