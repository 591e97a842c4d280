"""A call of a reduction, before its operand is loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rewriter.vectorize.trace.recorder import Recorder


@dataclass(frozen=True)
class Reduction:
    name: str
    operand: Any
    whole: bool  # It has no other argument, so it takes in every element.
    over_rows: bool  # Its one other argument is a `dim` of 0.

    @classmethod
    def of(
        cls, record: Recorder, name: str, values: list[Any], keywords: dict[str, Any]
    ) -> Reduction:
        operand, *options = [*values, *keywords.values()] or [None]
        plain = keywords.keys() <= {"dim"}
        constants = [record.fact(option).constant for option in options]
        return cls(name, operand, whole=plain and not options, over_rows=plain and constants == [0])
