"""For each group of tensors on the wrong device, where to say the right one."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from rewriter.analysis.calls import callers
from rewriter.analysis.devices.anchors import anchors_at, anchors_with
from rewriter.analysis.devices.candidates import candidates, runs_on_host
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.groups import Group, groups
from rewriter.analysis.devices.program import program_for
from rewriter.analysis.devices.trace import Fate, Meeting
from rewriter.analysis.devices.values import Home, Role, Site
from rewriter.analysis.module import Module
from rewriter.analysis.project import UnreadableProject
from rewriter.analysis.scopes import FunctionNode


_MAX_USERS = 30


@dataclass(frozen=True)
class Placement:
    node: ast.expr
    device: str
    is_copy: bool  # The node only carries the tensor, and a copy of it is moved.
    came_from_there: bool = False  # The node is a method of a tensor that is on the device.


@dataclass(frozen=True)
class Plan:
    """With no placements, `reason` says why the group is left as it is."""

    group: Group
    placements: tuple[Placement, ...] = ()
    reason: str = ""


@lru_cache(maxsize=1)
def plans(module: Module) -> list[Plan]:
    """What to do about each group of tensors that the file's functions make or move."""
    return list(_Planner(module).plans())


def anchor_for(module: Module, node: ast.expr) -> str | None:
    """What to write in place of an expression, for the device where its value is used.

    The expression gives a tensor, or a device that a tensor is put on. The answer, such as
    `x.device`, names a tensor that the value meets, or that an operator shows to be beside it.
    """
    if (function := module.function(node)) is None:
        return None
    frame = program_for(module).run(module, function)
    homes = frame.values[node].off_cpu if node in frame.values else frozenset()
    return next((anchor.device for anchor in anchors_with(frame, node, homes)), None)


class _Planner:
    def __init__(self, module: Module) -> None:
        self._module, self._program = module, program_for(module)
        self._groups: dict[FunctionNode, list[Group]] = {}
        self._followed: set[ast.AST] = set()
        # Each site's group in every run that reaches it.
        self._instances: dict[ast.expr, list[tuple[Site, Group]]] = defaultdict(list)

    def plans(self) -> Iterator[Plan]:
        module = self._module
        found = [g for f in module.examine(candidates(module)) for g in self._groups_of(module, f)]
        for group in found:  # Grows: what a helper returns is followed into other files.
            own = any(site.frame.module is module for site in group.sites)
            if own and Fate.RETURNED in group.fates and not group.faults:
                self._followed.add(group.root.function)
                for user, caller in _users(group.root):
                    found += [] if caller in self._groups else self._groups_of(user, caller)
        for group in found:
            if runs_on_host(group.root.module, group.root.function):  # type: ignore[arg-type]
                continue
            is_local = group.root.module is module
            module.focus = group.root.function if is_local else None  # type: ignore[assignment]
            plan = self._plan(group)
            if plan and (
                is_local or (plan.placements and not any(p.is_copy for p in plan.placements))
            ):
                yield plan

    def _groups_of(self, module: Module, function: FunctionNode) -> list[Group]:
        if function not in self._groups:
            self._groups[function] = groups(self._program.run(module, function))
            for group in self._groups[function]:
                for site in group.sites:
                    self._instances[site.node].append((site, group))
        return self._groups[function]

    def _plan(self, group: Group) -> Plan | None:
        if not group.faults:
            is_own = all(site.frame is group.root for site in group.sites)
            return (
                Plan(
                    group,
                    reason=group.reason_to_stay(group.meetings) or "it is harmless where it is",
                )
                if is_own
                else None
            )
        if settled := [site for site in group.sites if self._is_helpers_own(site)]:
            # Those of this file are fixed in this round, and the rest is looked at in the next.
            group = Group(group.root, [site for site in group.sites if site not in settled])
            in_this_file = any(site.frame.module is self._module for site in settled)
            if in_this_file or not group.sites or not any(map(group.is_certain, group.faults)):
                return None
        if group.role is Role.PINNED and self._is_model_parallel(group.root):
            return Plan(group, reason="the class spreads its work over several devices")
        placements = self._at_sites(group)
        raises = group.faults[0].contact.raises
        if not placements and raises and group.role is not Role.PINNED:
            placements = self._at_meetings(group)
        reason = "" if placements else "no name there is certain to be the tensor that it meets"
        return Plan(group, tuple(dict.fromkeys(placements)), reason)

    def _is_helpers_own(self, site: Site) -> bool:
        """Whether a helper's own body shows the fault, so that it is dealt with there."""
        frame = site.frame
        if frame.caller is None or not isinstance(frame.function, FunctionNode):
            return False
        alone = self._groups_of(frame.module, frame.function)
        own = [g for g in alone if any(s.node is site.node and s.frame is g.root for s in g.sites)]
        return any(
            g.faults
            and (frame.module is not self._module or self._at_sites(g) or self._at_meetings(g))
            for g in own
        )

    def _is_model_parallel(self, frame: Frame) -> bool:
        named = self._program.named_devices(frame.method.owner) if frame.method else set()
        return len(named - {"cpu", "cuda"}) > 1 and any(re.search(r"\d", text) for text in named)

    def _at_sites(self, group: Group) -> list[Placement]:
        """Every tensor of the group is made on the device, or moved as a helper returns it."""
        target, fates = group.target, group.fates
        is_certain = any(map(group.is_certain, group.faults))
        if target is None or (Fate.ESCAPES in fates and not is_certain):
            return []
        if group.role is not Role.PINNED and Fate.HOST in fates:
            return []
        if Fate.WRITTEN in fates and any(site.is_read for site in group.sites):
            return []  # The write would go to a copy of the attribute.
        by_call: dict[ast.Call | None, list[Site]] = defaultdict(list)
        for site in group.sites:
            by_call[site.frame.stack[-2].call if site.frame.caller else None].append(site)
        placements = []
        for call, sites in by_call.items():
            found = [self._at_site(group, site, target) for site in sites]
            if call and not all(found):
                found = [self._at_call(group, call, target)]
            if not all(found):
                return []
            placements += filter(None, found)
        return placements

    def _devices(
        self, group: Group, frame: Frame, at: ast.expr, homes: frozenset[Home]
    ) -> list[str]:
        found = anchors_with(frame, at, homes)
        if group.role is Role.PINNED:
            found = [
                a
                for a in found
                if a.has_dims and not a.value.sites and a.value.homes.isdisjoint(frame.trace.sent)
            ]
        return [anchor.device for anchor in found]

    def _at_site(self, group: Group, site: Site, target: frozenset[Home]) -> Placement | None:
        if site.frame.module is not self._module:
            return None
        devices = self._devices(group, site.frame, site.node, target)
        if site.frame is not group.root:
            for twin, other in self._instances[site.node]:
                if twin is not site:
                    devices = self._acceptable(twin, other, devices)
        elif not group.faults[0].contact.raises:
            if any(Fate.HOST in other.fates for _, other in self._instances[site.node]):
                return None
        trace, source = (
            site.frame.trace,
            site.frame.values.get(getattr(getattr(site.node, "func", None), "value", None)),
        )
        is_there = (
            source is not None
            and bool(source.homes)
            and trace.places(source.homes) <= trace.places(target)
        )
        return (
            Placement(site.node, devices[0], site.is_read, is_there and site.frame is group.root)
            if devices
            else None
        )

    def _acceptable(self, site: Site, group: Group, devices: list[str]) -> list[str]:
        """Those of the devices that also suit another run of the helper that holds a site."""
        if group.faults and group.target and Fate.HOST not in group.fates:
            suitable = self._devices(group, site.frame, site.node, group.target)
            return [device for device in devices if device in suitable]
        is_alone = all(other.frame is site.frame for other in group.sites)
        # What happens to a result is seen in the runs of the function's callers.
        is_followed = bool(_users(group.root)) and group.root.function in self._followed
        harmless = {Fate.MOVED, Fate.WRITTEN, *([Fate.RETURNED] if is_followed else [])}
        if group.meetings or not is_alone or not group.fates <= harmless:
            return []
        seen = {
            frame.function for twin, _ in self._instances[site.node] for frame in twin.frame.stack
        }
        if (
            is_followed
            and all(user in seen for _, user in _users(group.root))
            and _has_known_callers(group.root)
        ):
            return devices
        valid = {anchor.device for anchor in anchors_at(site.frame, site.node)}
        return [device for device in devices if device in valid]

    def _at_call(self, group: Group, call: ast.Call, target: frozenset[Home]) -> Placement | None:
        root = group.root
        inputs = (root.values.get(part) for part in ast.walk(call) if part is not call)
        if any(site in group.sites for value in inputs if value for site in value.sites):
            return None
        inside = any(frame.call is call for fault in group.faults for frame in fault.frame.stack)
        return None if inside or group.role is Role.PINNED else self._copy(group, call, target)

    def _copy(self, group: Group, node: ast.expr, target: frozenset[Home]) -> Placement | None:
        root = group.root
        value, devices = root.values[node], self._devices(group, root, node, target)
        if root.module is self._module and value.is_tensor and value.sure and devices:
            return Placement(node, devices[0], is_copy=True)
        return None

    def _at_meetings(self, group: Group) -> list[Placement]:
        """The group stays on the CPU, and each operator that would raise is given a copy."""
        found = [
            None if node is None else self._copy(group, node, fault.other.value.off_cpu)
            for fault in group.faults
            for node in _carriers(group, fault)
        ]
        copies = list(filter(None, found)) if all(found) else []
        # What holds a moved part is no longer on the CPU, or is seen to in the next round.
        around = {outer for copy in copies for outer in self._module.ancestors(copy.node)}
        return [copy for copy in copies if copy.node not in around]


def _users(frame: Frame) -> list[tuple[Module, FunctionNode]]:
    """The functions that call something of this one's name. Empty if not all can be followed."""
    name = getattr(frame.function, "name", "")
    try:
        modules = frame.module.project.mentioning(name) if name != "forward" else []
    except UnreadableProject:
        return []
    found = {
        (module, module.function(call)): None
        for module in modules
        for call in module.nodes(ast.Call)
        if name in (getattr(call.func, "id", None), getattr(call.func, "attr", None))
    }
    known = [(module, function) for module, function in found if function]
    return known if len(known) == len(found) <= _MAX_USERS else []


def _has_known_callers(frame: Frame) -> bool:
    """Whether a function receives only what the project's calls pass."""
    assert isinstance(frame.function, FunctionNode)
    try:
        return callers(frame.module, frame.function) is not None
    except UnreadableProject:
        return False


def _carriers(group: Group, fault: Meeting) -> list[ast.expr | None]:
    """The expressions of the outermost function that bring the group to a meeting."""
    if fault.in_place:
        return [None]
    nodes = [fault.operand.node]
    if fault.frame is not group.root:
        call = fault.frame.stack[-2].call
        if call is None or Fate.WRITTEN in group.fates or Fate.HOST in group.fates:
            return [None]
        if any(frame.call is call for site in group.sites for frame in site.frame.stack):
            return [None]
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
    parts = [part for node in nodes for part in getattr(node, "elts", [node])]
    leaves = {part: group.root.values[part].leaves() for part in parts}
    return [p for p in parts if any(s in group.sites for v in leaves[p] for s in v.sites)] or [None]
