"""Writes a batched graph out as statements, with the user's names and comments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code, is_effect, reads, written
from rewriter.vectorize.graph import Path, Style, info
from rewriter.vectorize.render import render, render_reference
from rewriter.vectorize.site import Site

_SHORT = 22  # An expression up to this long is as easy to read twice as a new name is.
_LONGEST_LAMBDA = 60
_RESHAPING = (g.LOAD, "view", "reshape", "to", "t", "transpose", "movedim")
_FUNCTION_WIDTH = 76


@dataclass
class Line:
    """Leading tabs stand for levels of indentation."""

    text: str
    first: int = 0  # The lines of the old code that it comes from.
    last: int = 0


def statements(site: Site, code: Code, width: int, taken: Sequence[str] = ()) -> list[Line]:
    """`taken` are names that new variables must leave alone."""
    effects = [node for node in code.graph.nodes if is_effect(node)]
    return _Writer(site, code, effects, width, taken).lines()


def function_body(site: Site, code: Code, result: fx.Node, parameters: Sequence[str]) -> list[str]:
    code.assign("", "return", result)
    return [line.text.lstrip(" ") for line in statements(site, code, _FUNCTION_WIDTH, parameters)]


class _Writer:
    def __init__(
        self, site: Site, code: Code, effects: list[fx.Node], width: int, taken: Sequence[str]
    ) -> None:
        self._site, self._width = site, width
        roots = [*effects, *(test.node for effect in effects for test in info(effect).path)]
        live = set(g.upstream(*roots))
        roots += [test.node for node in live for test in info(node).path]
        live = set(g.upstream(*roots))
        self._nodes = [node for node in code.graph.nodes if node in live]
        self._position = {node: position for position, node in enumerate(self._nodes)}
        self._effects = effects
        self._reserved = {*taken, *(info(e).name for e in effects if g.operation(e) == g.ASSIGN)}
        self._reserved |= {info(node).spelling for node in self._nodes if node.op == "placeholder"}
        self._reserved |= set(re.findall(r"\w+", " ".join(site.operands))) & site.loop_names
        # Every value that gets a statement of its own, under a working name.
        self._names: dict[fx.Node, str] = {}
        for node in self._nodes:
            if node.op != "placeholder" and not is_effect(node) and self._needs_name(node):
                self._name(node)
        for node in reversed(self._nodes):
            if node not in self._names and node.op != "placeholder" and self._is_overtaken(node):
                self._name(node)
        for node in reversed(self._nodes):
            if node in self._names or is_effect(node):
                self._shorten(node)
        self._settle_names()

    def _users(self, node: fx.Node) -> list[fx.Node]:
        return [user for user in node.users if user in self._position]

    def _name(self, node: fx.Node) -> None:
        source = node.args[0] if node.args and g.operation(node) in _RESHAPING else None
        inherited = info(source).name if isinstance(source, fx.Node) else ""
        self._names[node] = info(node).name or inherited or info(node).hint or "value"

    def _needs_name(self, node: fx.Node) -> bool:
        if info(node).style == Style.DEFINITION:
            return len(info(node).lines) > 2 or len(render(node)) > _LONGEST_LAMBDA
        if g.operation(node) in (g.PART, "unbind"):
            return True
        users = self._users(node)
        uses = sum(g.nodes_in(user.args, user.kwargs).count(node) for user in users)
        if info(node).name:
            is_result = uses == 1 and g.operation(users[0]) == g.ASSIGN
            return not is_result or info(users[0]).path != info(node).path
        return uses > 1 and not self._is_cheap(node)

    def _is_cheap(self, node: fx.Node) -> bool:
        if node.op == "placeholder" or node in self._names:
            return True
        sources, name = node.all_input_nodes, g.operation(node)
        looks = info(node).style == Style.ATTRIBUTE or name in ("dim", "python.len", "size")
        is_view = name == g.LOAD and all(
            not isinstance(i, fx.Node) or i.op == "placeholder" for i in g.indices(node)
        )
        short = (is_view or info(node).fact.is_number) and len(render(node, self._names)) <= _SHORT
        return (looks or short) and all(map(self._is_cheap, sources))

    def _statements_using(self, node: fx.Node) -> set[fx.Node]:
        """The statements whose text mentions a value."""
        found: set[fx.Node] = set()
        for user in self._users(node):
            found |= (
                {user} if user in self._names or is_effect(user) else self._statements_using(user)
            )
        return found | {
            other for other in self._nodes if any(t.node is node for t in info(other).path)
        }

    def _is_overtaken(self, node: fx.Node) -> bool:
        """Whether a store comes between a value and a statement that would spell it out."""
        last = max((self._position[user] for user in self._statements_using(node)), default=0)
        between = [e for e in self._effects if self._position[node] < self._position[e] < last]
        return not is_effect(node) and any(reads(node, written(e)) for e in between)

    def _inlined(self, node: fx.Node) -> list[fx.Node]:
        parts = [s for s in node.all_input_nodes if s.op != "placeholder" and s not in self._names]
        return [inner for part in parts for inner in (part, *self._inlined(part))]

    def _shorten(self, statement: fx.Node) -> None:
        """Give parts of a long statement names: operands first, since those have good ones."""
        room = self._width - 4 * len(info(statement).path)
        while len(self._text(statement)) > room:
            whole = statement.args[-1] if is_effect(statement) else None
            lengths = {
                part: len(render(part, self._names))
                for part in self._inlined(statement)
                if part is not whole
                and not self._is_target(part, statement)
                and info(part).path == info(statement).path[: len(info(part).path)]
            }
            parts = [part for part, length in lengths.items() if length > _SHORT]
            # Without a good name for any part, a line of its own for the value reads better.
            nameless = not any(info(part).hint for part in parts)
            if not parts or (nameless and len(self._value(statement)) + 4 <= room):
                return
            self._name(
                max(parts, key=lambda p: (lengths[p] < room - 16, bool(info(p).hint), lengths[p]))
            )

    def _value(self, statement: fx.Node) -> str:
        if info(statement).style == Style.STATEMENT:
            return render_reference(statement.args[-1], self._names)
        return render(statement, self._names)

    def _is_target(self, part: fx.Node, statement: fx.Node) -> bool:
        return is_effect(statement) and len(statement.args) > 1 and part is statement.args[0]

    def _settle_names(self) -> None:
        """A name of the loop's is used again once its earlier value is no longer needed."""
        busy_until: dict[str, int] = dict.fromkeys(self._reserved, len(self._nodes))
        for node in sorted(self._names, key=self._position.__getitem__):
            if g.operation(node) == "unbind":  # Its parts get the names.
                continue
            wish, position = (
                self._names[node],
                self._position[g.operand(node) if g.operation(node) == g.PART else node],
            )
            is_own = wish in self._site.loop_names or wish == info(node).name
            # Any other name passes only from a value to the one that is made from it.
            if not (
                busy_until.get(wish, 0) <= position if is_own else busy_until.get(wish) == position
            ):
                wish = self._site.new_name(
                    *([f"{wish}s", f"all_{wish}"] if wish in self._reserved else [wish])
                )
            self._names[node] = wish
            users = self._statements_using(node)
            busy_until[wish] = max((self._position[user] for user in users), default=0)

    def _text(self, node: fx.Node) -> str:
        if info(node).style == Style.DEFINITION:
            return f"def {self._names[node]}({info(node).lines[0]}):"
        text = render(node, self._names)
        if g.operation(node) == "unbind":
            names = {g.indices(part)[0]: self._names[part] for part in self._users(node)}
            return f"{', '.join(names.get(k, '_') for k in range(len(info(node).over)))} = {text}"
        return text if is_effect(node) else f"{self._names[node]} = {text}"

    def lines(self) -> list[Line]:
        lines: list[Line] = []
        open_tests: Path = ()
        for node in (n for n in self._nodes if n in self._names or is_effect(n)):
            if g.operation(node) == g.PART:
                continue
            details = info(node)
            lines += self._headers(open_tests, details.path)
            open_tests, indent = details.path, "\t" * len(details.path)
            where = (
                (details.syntax.lineno, details.syntax.end_lineno or 0)
                if details.syntax
                else (0, 0)
            )
            if details.style == Style.DEFINITION:
                lines += [Line("")] * bool(lines and not lines[-1].text.endswith(":"))
                lines.append(Line(indent + self._text(node)))
                lines += [Line(f"{indent}\t{text}") for text in details.lines[1:]] + [Line("")]
            else:
                lines += [Line(indent + text, *where) for text in self._wrapped(node)]
        return lines

    def _wrapped(self, node: fx.Node) -> list[str]:
        text, value = self._text(node), self._value(node)
        if (
            len(text) + 4 * len(info(node).path) <= self._width
            or text == value
            or len(value) < _SHORT
        ):
            return [text]
        return [text.removesuffix(value) + "(", f"\t{value}", ")"]

    def _headers(self, before: Path, after: Path) -> list[Line]:
        lines = []
        for depth, test in enumerate(after):
            if before[: depth + 1] == after[: depth + 1]:
                continue
            earlier = (
                before[depth] if len(before) > depth and before[:depth] == after[:depth] else None
            )
            text = render_reference(test.node, self._names)
            if g.operation(test.node) == "autocast":
                header = f"with {text}:"
            elif earlier and earlier.node is test.node and earlier.holds:
                header = "else:"
            else:
                header = (
                    f"if {text}:"
                    if test.holds
                    else f"if not {f'({text})' if ' ' in text else text}:"
                )
            lines.append(Line("\t" * depth + header))
        return lines
