"""All the runs that bear on one file, so that a helper is edited only if it suits each caller."""

from __future__ import annotations

import ast
from collections import defaultdict

from rewriter.analysis.calls import callers
from rewriter.analysis.devices.candidates import candidates
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.groups import Group, groups
from rewriter.analysis.devices.program import program_for
from rewriter.analysis.devices.spellings import last_name
from rewriter.analysis.devices.trace import Fate
from rewriter.analysis.devices.values import Site
from rewriter.analysis.module import Module
from rewriter.analysis.project import UnreadableProject
from rewriter.analysis.scopes import FunctionNode

_MAX_USERS = 30


class Runs:
    def __init__(self, module: Module) -> None:
        self._program = program_for(module)
        self._groups: dict[FunctionNode, list[Group]] = {}
        self._instances: dict[ast.expr, list[tuple[Site, Group]]] = defaultdict(list)
        self._users: dict[Frame, list[tuple[Module, FunctionNode]]] = {}
        self.groups = [g for f in module.examine(candidates(module)) for g in self.of(module, f)]
        for group in self.groups:  # Grows: callers show what goes in, and what comes of results.
            is_ours = any(site.frame.module is module for site in group.sites)
            is_returned = Fate.RETURNED in group.fates and not group.raises
            if is_ours and (is_returned or (group.faults and group.root.name.startswith("_"))):
                for user, caller in self._users.setdefault(group.root, _users(group.root)):
                    self.groups += [] if caller in self._groups else self.of(user, caller)

    def of(self, module: Module, function: FunctionNode) -> list[Group]:
        """The groups of a function's run on any arguments."""
        if function not in self._groups:
            self._groups[function] = groups(self._program.run(module, function))
            for group in self._groups[function]:
                for site in group.sites:
                    self._instances[site.node].append((site, group))
        return self._groups[function]

    def twins(self, site: Site) -> list[tuple[Site, Group]]:
        """The same expression in other calls of its function, and its group there."""
        return [(twin, group) for twin, group in self._instances[site.node] if twin != site]

    def is_followed(self, root: Frame) -> bool:
        """Whether other runs show what becomes of this run's result."""
        return bool(self._users.get(root))

    def shows_all_arguments(self, site: Site, root: Frame) -> bool:
        """Whether the function of a run gets only what other runs that reach the site pass it."""
        seen = {frame.function for twin, _ in self.twins(site) for frame in twin.frame.stack}
        if not self.is_followed(root) or any(user not in seen for _, user in self._users[root]):
            return False
        assert isinstance(root.function, FunctionNode)
        try:
            return callers(root.module, root.function) is not None
        except UnreadableProject:
            return False


def _users(frame: Frame) -> list[tuple[Module, FunctionNode]]:
    """The functions that call something of this one's name. Empty if not all can be followed."""
    try:
        modules = [] if frame.is_forward else frame.module.project.mentioning(frame.name)
    except UnreadableProject:
        return []
    found = dict.fromkeys(
        (module, module.function(call))
        for module in modules
        for call in module.nodes(ast.Call)
        if last_name(call.func) == frame.name
    )
    known = [(module, function) for module, function in found if function]
    return known if len(known) == len(found) <= _MAX_USERS else []
