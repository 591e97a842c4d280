"""The arguments of one of torch's operators, as facts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rewriter.analysis.facts.fact import Fact, Kind, Shape, Symbols


@dataclass(frozen=True)
class Call:
    """A function's arguments, or a method's with the receiver first."""

    name: str
    arguments: Sequence[Fact]
    keywords: Mapping[str, Fact]
    symbols: Symbols

    def get(self, position: int | None, *names: str) -> Fact | None:
        found = [self.keywords[name] for name in names if name in self.keywords]
        if position is not None:
            found += self.arguments[position : position + 1]
        return found[0] if found and found[0].constant is not None else None

    def tensor(self, shape: Shape | None, like: Fact, dtype: str | None = None) -> Fact:
        """A new tensor, with the dtype and device of `like` unless keywords say otherwise."""
        dtype, device = dtype or like.dtype, like.device
        if given := self.get(None, "dtype"):
            dtype = given.dtype if given.kind == Kind.DTYPE else self.symbols.new("d", given.dtype)
        if given := self.get(None, "device"):
            device = device_named(given, self.symbols)
        return Fact(Kind.TENSOR, shape or self.symbols.shape(), dtype, device, fresh=True)


def device_named(fact: Fact, symbols: Symbols) -> str:
    if fact.constant == "cpu":
        return "cpu"
    return fact.device or symbols.new("v")
