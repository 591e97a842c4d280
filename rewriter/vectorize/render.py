"""Nodes as Python expressions, with no more parentheses than they need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import fx

from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize.graph import Style, info

_LEVELS = ["if", "or", "and", "not", "== != < <= > >= is", "|", "^", "&", "+ -", "* / // % @"]
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_UNARY, _POWER, _PRIMARY = range(len(_LEVELS), len(_LEVELS) + 3)
_COMPARISON = _PRECEDENCE["=="]


@dataclass(frozen=True)
class Star:
    """Stands before an argument that is unpacked with `*`."""


def render(value: Any, names: Mapping[fx.Node, str] | None = None) -> str:
    """A node or an argument of one. Nodes in `names` are not spelled out, except the root."""
    renderer = _Renderer(names or {})
    return (renderer.node(value) if isinstance(value, fx.Node) else renderer.argument(value))[0]


def render_operand(value: Any, names: Mapping[fx.Node, str] | None = None) -> str:
    """The same, fit to have `.name` or `[index]` after it. The root is not spelled out either."""
    return _Renderer(names or {}).within(value, _PRIMARY)


def render_reference(value: Any, names: Mapping[fx.Node, str]) -> str:
    return _Renderer(names).argument(value)[0]


@dataclass(frozen=True)
class _Renderer:
    names: Mapping[fx.Node, str]

    def within(self, value: Any, level: int) -> str:
        text, own = self.argument(value)
        return f"({text})" if own < level else text

    def argument(self, value: Any) -> tuple[str, int]:
        if isinstance(value, fx.Node):
            return (self.names[value], _PRIMARY) if value in self.names else self.node(value)
        if isinstance(value, tuple):
            return f"({self.listed(value)}{',' * (len(value) == 1)})", _PRIMARY
        if isinstance(value, list):
            return f"[{self.listed(value)}]", _PRIMARY
        if isinstance(value, Size):
            level = _PRECEDENCE["+" if len(value.terms) > 1 else "*"]
            return str(value), _PRIMARY if value.is_primary else level
        if isinstance(value, str):
            return f'"{value}"', _PRIMARY
        text = "..." if value is ... else repr(value)
        return text, _UNARY if text.startswith("-") else _PRIMARY

    def listed(self, values: Any, keywords: Mapping[str, Any] | None = None) -> str:
        parts, star = [], ""
        for value in values:
            if not isinstance(value, Star):
                parts.append(star + self.argument(value)[0])
            star = "*" * isinstance(value, Star)
        parts += [f"{name}={self.argument(value)[0]}" for name, value in (keywords or {}).items()]
        return ", ".join(parts)

    def index(self, value: Any) -> str:
        if not isinstance(value, slice):
            return self.argument(value)[0]
        bounds = [value.start, value.stop, *([] if value.step is None else [value.step])]
        texts = ["" if bound is None else self.argument(bound)[0] for bound in bounds]
        if all(not text or text.lstrip("-").replace("_", "").isalnum() for text in texts):
            return ":".join(texts)
        return ":".join(f" {text} " if text else "" for text in texts).strip()

    def subscript(self, base: Any, indices: Any) -> str:
        return f"{self.within(base, _PRIMARY)}[{', '.join(map(self.index, indices)) or ':'}]"

    def node(self, node: fx.Node) -> tuple[str, int]:
        spelling, arguments = info(node).spelling, node.args
        match info(node).style:
            case Style.TEXT if info(node).size:
                return self.argument(info(node).size)
            case Style.TEXT:
                return spelling, _UNARY if spelling.startswith("-") else _PRIMARY
            case Style.DEFINITION:
                parameters, result = info(node).lines
                return f"lambda {parameters}: {result.removeprefix('return ')}", 0
            case Style.OPERATOR:
                return self.operator(spelling, arguments)
            case Style.FUNCTION:
                text = f"{spelling}({self.listed(arguments, node.kwargs)})"
            case Style.METHOD | Style.CALL:
                callee = self.within(arguments[0], _PRIMARY) + (spelling and f".{spelling}")
                text = f"{callee}({self.listed(arguments[1:], node.kwargs)})"
            case Style.ATTRIBUTE:
                text = f"{self.within(arguments[0], _PRIMARY)}.{spelling}"
            case Style.SUBSCRIPT:
                text = self.subscript(*arguments)
            case Style.STATEMENT:
                target = info(node).name if len(arguments) == 1 else self.subscript(*arguments[:2])
                text = f"{target} {spelling} {self.argument(arguments[-1])[0]}"
        return text, _PRIMARY

    def operator(self, symbol: str, operands: Any) -> tuple[str, int]:
        if len(operands) == 1:
            level = _PRECEDENCE["not"] if symbol == "not" else _UNARY
            # `-(x**2)` needs no parentheses, but few readers are sure of that.
            inner = self.within(operands[0], level if symbol == "not" else _PRIMARY)
            return f"{symbol}{' ' * (symbol == 'not')}{inner}", level
        if symbol == "if":
            test, first, second = (self.within(value, 1) for value in operands)
            return f"{first} if {test} else {second}", 0
        left, right = operands
        if symbol == "**":
            return f"{self.within(left, _PRIMARY)} ** {self.within(right, _UNARY)}", _POWER
        level = _PRECEDENCE[symbol.split()[0]]
        left_text = self.within(left, level + (level == _COMPARISON))
        return f"{left_text} {symbol} {self.within(right, level + 1)}", level
