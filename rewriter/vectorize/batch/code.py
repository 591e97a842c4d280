"""Makes the nodes of the batched graph. Asking twice for the same value gives one node."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Info, Path, Style, info
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace.recorder import SYMBOLS


class Code:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.graph = fx.Graph()
        self.path: Path = ()  # The `if` statements that new nodes go inside.
        self.syntax: ast.expr | ast.stmt | None = None
        # Stores whose value could take the place of what they fill, with the traced store.
        self.exact_stores: dict[fx.Node, fx.Node] = {}
        self._made: dict[str, fx.Node] = {}

    def add(
        self,
        target: str,
        style: Style,
        spelling: str,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> fx.Node:
        key = repr((style, spelling, tuple(arguments), dict(keywords or {})))
        known = self._made.get(key)
        if known is None or info(known).path != self.path[: len(info(known).path)]:
            path = () if style == Style.TEXT else self.path
            details = Info(style, spelling, syntax=self.syntax, path=path)
            known = self._made[key] = g.add(self.graph, target, details, arguments, keywords)
        return known

    def text(self, spelling: str) -> fx.Node:
        return self.add("operand", Style.TEXT, spelling)

    def constant(self, dotted: str) -> fx.Node:
        return self.text(self.site.spell(dotted))

    def like(self, node: fx.Node, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> fx.Node:
        """The operation of a traced node, spelled as the user did, on other arguments."""
        return self.add(
            str(node.target), info(node).style, info(node).spelling, arguments, keywords
        )

    def operator(self, name: str, *operands: Any) -> fx.Node:
        return self.add(name, Style.OPERATOR, SYMBOLS.get(name, name), operands)

    def method(self, name: str, *arguments: Any, **keywords: Any) -> fx.Node:
        inner = arguments[0]
        if (
            name == "flip" == g.operation(inner)
            and inner.args[1:] == arguments[1:]
            and not info(inner).name
        ):
            return g.operand(inner)
        made = self.add(name, Style.METHOD, name, arguments, keywords)
        return _inheriting(made, arguments[0])

    def function(self, dotted: str, *arguments: Any, **keywords: Any) -> fx.Node:
        name = dotted.removeprefix("torch.").replace("builtins.", g.PYTHON)
        return self.add(name, Style.FUNCTION, self.site.spell(dotted), arguments, keywords)

    def attribute(self, base: fx.Node, name: str) -> fx.Node:
        return self.add(name, Style.ATTRIBUTE, name, [base])

    def subscript(self, base: fx.Node, indices: Sequence[Any]) -> fx.Node:
        indices = trimmed(indices)
        return (
            _inheriting(self.add(g.LOAD, Style.SUBSCRIPT, "", [base, indices]), base)
            if indices
            else base
        )

    def store(self, base: fx.Node, indices: Sequence[Any], symbol: str, value: Any) -> fx.Node:
        return self._effect(g.STORE, Info(Style.STATEMENT, symbol), [base, trimmed(indices), value])

    def command(self, name: str, *arguments: Any, **keywords: Any) -> None:
        """A call of an in-place method, as a statement."""
        self._effect(name, Info(Style.METHOD, name), arguments, keywords)

    def assign(self, name: str, symbol: str, value: Any) -> None:
        self._effect(g.ASSIGN, Info(Style.STATEMENT, symbol, name=name), [value])

    def _effect(
        self,
        target: str,
        details: Info,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None = None,
    ) -> fx.Node:
        details.syntax, details.path = self.syntax, self.path
        effect = g.add(self.graph, target, details, arguments, keywords)
        self._made = {k: node for k, node in self._made.items() if not reads(node, written(effect))}
        return effect


def is_effect(node: fx.Node) -> bool:
    return info(node).style == Style.STATEMENT or g.operation(node).endswith("_")


def written(effect: fx.Node) -> str:
    """The source text of the variable that an effect changes."""
    if g.operation(effect) == g.ASSIGN:
        return info(effect).name
    base = g.operand(effect)
    while base.op != "placeholder":
        base = g.operand(base)
    return info(base).spelling


def reads(node: fx.Node, variable: str) -> bool:
    """Whether a value depends on what a variable holds, and not just on its size or place."""
    if g.operation(node) in ("device", "dtype", "shape", "size", "dim", "python.len"):
        return False
    return any(
        info(source).spelling == variable if source.op == "placeholder" else reads(source, variable)
        for source in node.all_input_nodes
    )


def trimmed(indices: Sequence[Any]) -> tuple[Any, ...]:
    """Without the `:` at the end, which change nothing."""
    kept = list(indices)
    while kept and (kept[-1] is ... or (kept[-1] == slice(None) and ... not in kept)):
        kept.pop()
    return tuple(kept)


def _inheriting(node: fx.Node, source: Any) -> fx.Node:
    if isinstance(source, fx.Node) and not info(node).hint:
        info(node).hint = info(source).hint
    return node
