"""Makes the nodes of the batched graph. Asking twice for the same value gives one node."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Info, Path, Style, info
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace.recorder import SYMBOLS

# What these say of a tensor stays true when it is written to.
_METADATA = ("device", "dtype", "shape", "size", "dim", "python.len")


class Code:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.graph = fx.Graph()
        self.path: Path = ()  # The `if` statements that new nodes go inside.
        self.syntax: ast.expr | ast.stmt | None = None
        # Stores whose value could take the place of what they fill, with the traced store.
        self.exact_stores: dict[fx.Node, fx.Node] = {}
        self._made: dict[str, fx.Node] = {}

    @contextmanager
    def under(self, path: Path) -> Iterator[None]:
        """Put new nodes inside these `if` statements for a while."""
        before, self.path = self.path, path
        try:
            yield
        finally:
            self.path = before

    def add(
        self,
        target: str,
        style: Style,
        spelling: str,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> fx.Node:
        key = repr((style, spelling, tuple(arguments), dict(keywords or {})))
        if key not in self._made or not self._is_in_scope(self._made[key]):
            path = () if style == Style.TEXT else self.path
            details = Info(style, spelling, syntax=self.syntax, path=path)
            self._made[key] = g.add(self.graph, target, details, arguments, keywords)
        return self._made[key]

    def _is_in_scope(self, node: fx.Node) -> bool:
        path = info(node).path
        return self.path[: len(path)] == path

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

    def method(self, name: str, tensor: fx.Node, *arguments: Any, **keywords: Any) -> fx.Node:
        # Flips cancel here, and not later, so that nothing counts on the copy that they make.
        flips_back = name == "flip" == g.operation(tensor) and tensor.args[1:] == arguments
        if flips_back and not info(tensor).name:
            return g.operand(tensor)
        made = self.add(name, Style.METHOD, name, [tensor, *arguments], keywords)
        return _with_hint_of(made, tensor)

    def function(self, dotted: str, *arguments: Any, **keywords: Any) -> fx.Node:
        name = dotted.removeprefix("torch.").replace("builtins.", g.PYTHON)
        return self.add(name, Style.FUNCTION, self.site.spell(dotted), arguments, keywords)

    def attribute(self, base: fx.Node, name: str) -> fx.Node:
        return self.add(name, Style.ATTRIBUTE, name, [base])

    def dtype(self, tensor: fx.Node) -> fx.Node:
        return self.attribute(tensor, "dtype")

    def subscript(self, base: fx.Node, indices: Sequence[Any]) -> fx.Node:
        indices = trimmed(indices)
        if not indices:
            return base
        return _with_hint_of(self.add(g.LOAD, Style.SUBSCRIPT, "", [base, indices]), base)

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
        changed = written(effect)  # What was read from it has to be read anew.
        self._made = {key: node for key, node in self._made.items() if not reads(node, changed)}
        return effect


def is_effect(node: fx.Node) -> bool:
    return info(node).style == Style.STATEMENT or g.operation(node).endswith("_")


def is_stored_to(tensor: fx.Node) -> bool:
    return any(g.operation(user) == g.STORE and user.args[0] is tensor for user in tensor.users)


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
    if g.operation(node) in _METADATA:
        return False
    return any(
        info(source).spelling == variable if source.op == "placeholder" else reads(source, variable)
        for source in node.all_input_nodes
    )


def trimmed(indices: Sequence[Any]) -> tuple[Any, ...]:
    """Without the `:` at the end, which change nothing."""
    kept = list(indices)
    if all(index is ... or index == slice(None) for index in kept):
        return ()
    while kept and (kept[-1] is ... or (kept[-1] == slice(None) and ... not in kept)):
        kept.pop()
    return tuple(kept)


def last_name(node: fx.Node) -> str:
    """The end of a node's spelling, to build a name on: `weight` of `self.weight`."""
    return info(node).spelling.rpartition(".")[2]


def _with_hint_of(node: fx.Node, source: fx.Node) -> fx.Node:
    info(node).hint = info(node).hint or info(source).hint
    return node
