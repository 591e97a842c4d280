"""Names for new attributes, which must collide with nothing."""

from __future__ import annotations

import re

from rewriter.analysis.replicas.members import MODULE_INTERNALS, Members
from rewriter.analysis.replicas.uses import uses_of


class Names:
    """Private names that no relative of a class holds, and no code asks an instance for."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self.given: list[str] = []
        self._taken = set(MODULE_INTERNALS)
        for cls in members.relatives:
            self._taken.update(re.findall(r"\w+", cls.module.source.segment(cls.node)))

    def fresh(self, *words: str) -> str:
        stem = name = "_" + "_".join(word.strip("_") for word in words)
        number = 1
        while name in self._taken or name in self.given or uses_of(self._members, name):
            number += 1
            name = f"{stem}_{number}"
        self.given.append(name)
        return name
