"""Changes to a working plan, one family for each way in which a rewrite goes wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rewriter.verify.space import (
    AUTOCAST,
    DTYPES,
    FLOATS,
    GRAD,
    SHARED,
    TRAINING,
    Plan,
    Slot,
    Space,
    is_symbol,
)
from rewriter.verify.values import FILLS

_LONG = 27  # `cdist` changes its method above 25 rows.
_BEYOND_FLOAT32 = 10**8 + 1
_BEYOND_INT64 = 64


class Variations:
    def __init__(self, space: Space, plan: Plan, written: Sequence[str]) -> None:
        self._space, self._plan, self._written = space, plan, written
        self._slots = space.in_use(plan)
        self._shaped = space.shaped(self._slots, plan)
        self._sizes = space.sizes_of(self._slots, plan)
        self._floats = [slot for slot in self._slots if self._is_floating(slot)]

    def _is_floating(self, slot: Slot) -> bool:
        kind = self._plan["kind", slot.key]
        dtype = self._plan.get(("dtype", slot.dtype), slot.dtype)
        return kind == "float" or (kind not in ("int", "bool") and dtype in (*FLOATS, "default"))

    def _typed(self) -> list[Slot]:
        """One slot for each dtype that is free."""
        untyped = ("int", "float", "bool", "device")
        slots = (s for s in self._slots if self._plan["kind", s.key] not in untyped)
        return list({slot.dtype: slot for slot in slots if is_symbol(slot.dtype)}.values())

    def ranks(self) -> Iterator[Plan]:
        space, plan = self._space, self._plan
        loose = [s for s in self._shaped if not (s.usage.scalar or s.usage.integer)]
        for by in (1, 2):
            yield space.reranked(plan, space.ranks_of(loose), by)
        for knob in space.ranks_of(self._shaped):
            yield space.reranked(plan, [knob], 1)
            yield space.reranked(plan, [knob], -1)
        # A value is most often stored in a buffer of its own rank, so the two must rise together.
        written = [slot for slot in self._shaped if slot.key in self._written]
        for slot, by in itertools.product(loose if written else [], (1, 2)):
            yield space.reranked(plan, space.ranks_of([slot, *written]), by)

    def unequal_sizes(self) -> Iterator[Plan]:
        """Meant to be made one on top of another."""
        for knob, size in zip(self._sizes, itertools.cycle((4, 2, 5, 2)), strict=False):
            yield {knob: size}

    def small_sizes(self) -> Iterator[Plan]:
        for knob in self._sizes:
            for size in (0, 1, -1) if knob[1][0] == "n" else (0, 1):
                yield {knob: size}

    def other_sizes(self) -> Iterator[Plan]:
        for by in (1, -1, 2):
            yield from ({knob: max(self._plan[knob] + by, 0)} for knob in self._sizes)

    def long_loops(self) -> Iterator[Plan]:
        exponents = [("size", slot.value) for slot in self._slots if slot.usage.exponent]
        for knob in [knob for knob in self._sizes if knob not in exponents][:3]:
            yield {knob: _LONG} | {("fill", slot.key): "far" for slot in self._floats}

    def mixed_dtypes(self) -> Iterator[Plan]:
        for slot in self._typed():
            yield self._space.retyped([slot], "float64" if slot in self._floats else "int32")

    def dtypes(self) -> Iterator[Plan]:
        retyped, typed = self._space.retyped, self._typed()
        yield from (retyped(self._floats, dtype) for dtype in DTYPES[1:])
        for dtype in ("int64", "float16", "bool", "uint8", "float32"):
            yield from (retyped([slot], dtype) for slot in typed)
        for slot in typed:
            yield retyped(self._floats, "uint8") | retyped([slot], "int64")

    def values(self) -> Iterator[Plan]:
        for fill in FILLS:
            yield {("fill", slot.key): fill for slot in self._floats}
            yield {("fill", slot.key): fill for slot in self._slots if slot not in self._floats}

    def single_values(self) -> Iterator[Plan]:
        for fill in ("inf", "signed", "zeros", "nan", "wide", "ties"):
            yield from ({("fill", slot.key): fill} for slot in self._slots)

    def kinds(self) -> Iterator[Plan]:
        for slot in self._slots:
            for kind in slot.kinds:
                # numpy takes no tensor that requires grad.
                yield {("kind", slot.key): kind} | ({GRAD: "none"} if kind == "array" else {})
        for kind in ("tensor", "rows", "ragged", "nested", "array"):
            yield {("kind", slot.key): kind for slot in self._shaped if kind in slot.kinds}

    def memory(self) -> Iterator[Plan]:
        plan = self._plan
        tensors = [s for s in self._space.inputs.values() if plan["kind", s.key] == "tensor"]
        public = [slot.key for slot in tensors if not slot.spec.private]
        for first, second in itertools.permutations(public, 2):
            if first in self._written or second in self._written:
                yield {SHARED: (first, second, 1)}
                yield {SHARED: (*sorted((first, second)), 0)}
        free = [slot for slot in self._shaped if not slot.spec.contiguous]
        for layout in ("transposed", "strided"):
            yield {("layout", slot.key): layout for slot in free}
        yield from ({("layout", slot.key): "transposed"} for slot in free)

    def modes(self) -> Iterator[Plan]:
        yield from ({AUTOCAST: True}, {GRAD: "all"}, {GRAD: "none"})
        if any(slot.spec.layer for slot in self._slots):
            yield {TRAINING: False}
        for slot in self._slots:
            usage = slot.usage
            if "int" in slot.kinds and ("size", slot.value) in self._plan and not usage.integer:
                huge = _BEYOND_INT64 if usage.exponent else _BEYOND_FLOAT32
                if usage.exponent or (usage.in_math and self._space.is_untied(slot.value)):
                    yield {("kind", slot.key): "int", ("size", slot.value): huge}

    def all_on_gpu(self) -> Plan:
        placed = ("tensor", "layer", "device", "rows", "ragged", "tuple", "dict")
        slots = (slot for slot in self._slots if self._plan["kind", slot.key] in placed)
        return {("device", slot.device): True for slot in slots if is_symbol(slot.device)}

    def devices(self) -> Iterator[Plan]:
        yield (everything := self.all_on_gpu())
        for knob in everything:
            yield everything | {knob: False}
            yield {knob: True}
