"""Decides which values of a batched graph get a statement of their own, and under what name."""

from __future__ import annotations

import re
from collections.abc import Iterable

from torch import fx

from rewriter.analysis.facts import families
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import is_effect, reads, written
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.render import render, render_reference
from rewriter.vectorize.site import Site

SHORT = 22  # An expression up to this long is as easy to read twice as a new name is.
_LONGEST_LAMBDA = 60
_ROOM_FOR_A_NAME = 16
_RESHAPING = (g.LOAD, "view", "reshape", "to", "t", "transpose", "movedim", "long")
# For a value that had no name in the loop, and that no rule has suggested one for.
_RESULT_OF = {
    **dict.fromkeys(families.COMPARISONS, "mask"),
    **dict.fromkeys(("masked_fill", "where"), "kept"),
    **dict.fromkeys(("amax", "maximum"), "largest"),
    **dict.fromkeys(("amin", "minimum"), "smallest"),
    **dict.fromkeys(("new_zeros", "zeros_like"), "zeros"),
    "abs": "magnitude",
    "arange": "steps",
    "div": "ratio",
    "log": "logarithm",
    "mean": "means",
    "mul": "scaled",
    "norm": "norms",
    "pow": "power",
    "sub": "difference",
    "sum": "sums",
    "unfold": "windows",
    "vmap": "results",
}


class Naming:
    def __init__(self, site: Site, graph: fx.Graph, width: int, taken: Iterable[str]) -> None:
        self._site, self._width = site, width
        self._effects = [node for node in graph.nodes if is_effect(node)]
        live = _live(self._effects)
        self._position = {node: k for k, node in enumerate(graph.nodes) if node in live}
        self.names: dict[fx.Node, str] = {}
        values = [n for n in self._position if n.op != "placeholder" and not is_effect(n)]
        for node in values:
            if self._needs_name(node):
                self._wish_name(node)
        for node in reversed(values):
            if node not in self.names and self._is_overtaken(node):
                self._wish_name(node)
        for node in reversed(self._position):
            if self._is_statement(node):
                self._shorten(node)
        self._settle(self._reserved(taken))

    def statements(self) -> list[fx.Node]:
        return [n for n in self._position if self._is_statement(n) and g.operation(n) != g.PART]

    def text(self, statement: fx.Node) -> str:
        details = info(statement)
        if details.style == Style.DEFINITION:
            return f"def {self.names[statement]}({details.lines[0]}):"
        if is_effect(statement):
            return render(statement, self.names)
        targets = [self.names[statement]]
        if g.operation(statement) == "unbind":
            parts = {g.indices(part)[0]: self.names[part] for part in self._users(statement)}
            targets = [parts.get(position, "_") for position in range(len(details.over))]
        return f"{', '.join(targets)} = {self.value(statement)}"

    def value(self, statement: fx.Node) -> str:
        """What stands after the `=`."""
        if info(statement).style == Style.STATEMENT:
            return render_reference(statement.args[-1], self.names)
        return render(statement, self.names)

    def room(self, statement: fx.Node) -> int:
        return self._width - 4 * len(info(statement).path)

    def _is_statement(self, node: fx.Node) -> bool:
        return node in self.names or is_effect(node)

    def _users(self, node: fx.Node) -> list[fx.Node]:
        return [user for user in node.users if user in self._position]

    def _wish_name(self, node: fx.Node) -> None:
        inherited = info(g.operand(node)).name if g.operation(node) in _RESHAPING else ""
        self.names[node] = info(node).name or inherited or info(node).hint or _described(node)

    def _needs_name(self, node: fx.Node) -> bool:
        details, users = info(node), self._users(node)
        if details.style == Style.DEFINITION:
            return len(details.lines) > 2 or len(render(node)) > _LONGEST_LAMBDA
        if g.operation(node) in (g.PART, "unbind"):
            return True
        uses = sum(g.nodes_in(user.args, user.kwargs).count(node) for user in users)
        if not details.name:
            return uses > 1 and not self._is_cheap(node)
        # The user's name gives way only to the name of the result.
        is_result = uses == 1 and g.operation(users[0]) == g.ASSIGN
        return not is_result or info(users[0]).path != details.path

    def _is_cheap(self, node: fx.Node) -> bool:
        if node.op == "placeholder" or node in self.names:
            return True
        name, sources = g.operation(node), node.all_input_nodes
        looks = info(node).style == Style.ATTRIBUTE or name in ("dim", "python.len", "size")
        is_view = name == g.LOAD and all(i.op == "placeholder" for i in g.nodes_in(node.args[1]))
        short = (is_view or info(node).fact.is_number) and len(render(node, self.names)) <= SHORT
        return (looks or short) and all(map(self._is_cheap, sources))

    def _last_mention(self, node: fx.Node) -> int:
        """The position of the last statement whose text has the value in it."""
        under = (n for n in self._position if any(test.node is node for test in info(n).path))
        positions = [self._position[statement] for statement in under]
        for user in self._users(node):
            is_last = self._is_statement(user)
            positions.append(self._position[user] if is_last else self._last_mention(user))
        return max(positions, default=0)

    def _is_overtaken(self, node: fx.Node) -> bool:
        """Whether a store comes between a value and a statement that would spell it out."""
        first, last = self._position[node], self._last_mention(node)
        between = (effect for effect in self._effects if first < self._position[effect] < last)
        return any(reads(node, written(effect)) for effect in between)

    def _spelled_out(self, node: fx.Node) -> list[fx.Node]:
        parts = [s for s in node.all_input_nodes if s.op != "placeholder" and s not in self.names]
        return [inner for part in parts for inner in (part, *self._spelled_out(part))]

    def _shorten(self, statement: fx.Node) -> None:
        """Give parts of a long statement names: operands first, since those have good ones."""
        room, path = self.room(statement), info(statement).path
        ends = [statement.args[0]] if is_effect(statement) else []
        if info(statement).style == Style.STATEMENT:  # Its value can go on a line of its own.
            ends.append(statement.args[-1])
        while len(self.text(statement)) > room:
            movable = (
                p for p in self._spelled_out(statement) if info(p).path == path[: len(info(p).path)]
            )
            lengths = {part: len(render(part, self.names)) for part in movable if part not in ends}
            merits = {
                part: (length < room - _ROOM_FOR_A_NAME, bool(info(part).hint), length)
                for part, length in lengths.items()
                if length > SHORT
            }
            # Without a good name for any part, a line of its own for the value reads better.
            nameless = not any(info(part).hint for part in merits)
            if not merits or (nameless and len(self.value(statement)) + 4 <= room):
                return
            self._wish_name(max(merits, key=merits.__getitem__))

    def _reserved(self, taken: Iterable[str]) -> set[str]:
        """The names that the new statements read or bind for later code."""
        results = (info(effect).name for effect in self._effects if g.operation(effect) == g.ASSIGN)
        texts = (info(node).spelling for node in self._position if node.op == "placeholder")
        in_bounds = self._site.loop_names.intersection(
            re.findall(r"\w+", " ".join(self._site.operands))
        )
        return {*taken, *results, *texts, *in_bounds}

    def _settle(self, reserved: set[str]) -> None:
        """A name of the loop's is used again once its earlier value is no longer needed."""
        busy_until = dict.fromkeys(reserved, max(self._position.values()) + 1)
        for node in (n for n in self._position if n in self.names and g.operation(n) != "unbind"):
            wish = self.names[node]
            position = self._position[g.operand(node) if g.operation(node) == g.PART else node]
            if wish in self._site.loop_names or wish == info(node).name:
                is_free = busy_until.get(wish, 0) <= position
            else:  # Any other name passes only from a value to the one that is made from it.
                is_free = busy_until.get(wish) == position
            if not is_free:
                wishes = (f"{wish}s", f"all_{wish}") if wish in reserved else (wish,)
                wish = self._site.new_name(*wishes)
            self.names[node], busy_until[wish] = wish, self._last_mention(node)


def _described(node: fx.Node) -> str:
    while g.operation(node) in _RESHAPING:
        node = g.operand(node)
    return _RESULT_OF.get(g.operation(node), "value")


def _live(effects: list[fx.Node]) -> set[fx.Node]:
    """The effects, the tests around them, and all that those are computed from."""
    live: set[fx.Node] = set()
    roots = set(effects)
    while not roots <= live:
        live |= set(g.upstream(*roots))
        roots = {test.node for node in live for test in info(node).path}
    return live
