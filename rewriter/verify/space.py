"""The choices that a job's inputs leave open. A plan makes each of them, and so fixes one trial."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import torch

from rewriter.verify.job import Admits, Input, Job
from rewriter.verify.program import BUILTINS, Unrunnable
from rewriter.verify.usage import Usage, Usages

# An aspect and what it applies to: ("size", "t1[0]"), ("dtype", "d2"), ("kind", "self.weight").
Knob = tuple[str, str]
Plan = dict[Knob, Any]
SEED, AUTOCAST, GRAD = ("seed", ""), ("autocast", ""), ("grad", "")
SHARED, TRAINING = ("shared", ""), ("training", "")

MAX_RANK = 7
USUAL_SIZE = 3
FLOATS = ("float32", "float64", "float16", "bfloat16")
INDICES = ("int64", "int32")
DTYPES = (*FLOATS, *INDICES, "uint8", "bool")
NUMBERS = ("float", "int", "bool")
SEQUENCES = ("rows", "nested", "ragged", "tuple", "dict")
_KINDS = {
    Admits.TENSOR: ("tensor",),
    Admits.LIST: ("rows", "nested", "ragged", "tuple"),
    Admits.ARRAY: ("array",),
    Admits.INT: ("int",),
    Admits.FLOAT: ("float",),
    Admits.BOOL: ("bool",),
    Admits.DICT: ("dict",),
    Admits.LAYER: ("layer",),
    Admits.DTYPE: ("dtype",),
    Admits.DEVICE: ("device",),
}
_SYMBOL = re.compile(r"(?<![\w.])[nst]\d+\b")
_REFERENCE = re.compile(rf"({_SYMBOL.pattern})(?:\[(-?\d+)(:?))?")
_OPEN_ENDED = re.compile(r"\b(t\d+)\b(?!\[-?\d+\])")
_FUNCTIONS = {"__builtins__": BUILTINS, "torch": torch}


@dataclass(frozen=True)
class Slot:
    """An input or the items of one, with a symbol of its own for whatever the job left out."""

    key: str
    spec: Input
    usage: Usage
    kinds: tuple[str, ...]
    shape: str
    value: str
    dtype: str
    device: str
    item: Slot | None

    def family(self) -> Iterator[Slot]:
        yield self
        if self.item:
            yield from self.item.family()


@lru_cache(maxsize=4096)
def _code(expression: str) -> CodeType:
    return compile(expression, "<input>", "eval")


def evaluate(expression: str, symbols: dict[str, Any]) -> Any:
    return eval(_code(expression), symbols)


@lru_cache(maxsize=4096)
def symbols_in(expression: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_SYMBOL.findall(expression)))


def is_symbol(dtype_or_device: str) -> bool:
    return dtype_or_device[1:].isdigit()


class Space:
    def __init__(self, job: Job, usages: Usages) -> None:
        self._fresh = itertools.count(10**6)
        self.inputs = {k: self._slot(k, spec, usages.of[k]) for k, spec in job.inputs.items()}
        self.slots = [slot for each in self.inputs.values() for slot in each.family()]
        texts = [text for s in self.slots for text in (s.shape, s.value, s.spec.layer or "")]
        self._uses = [symbol for text in texts for symbol in symbols_in(text)]
        loose = [s for s in symbols_in(" ".join(job.given)) if s not in job.inputs]
        self.symbols = list(dict.fromkeys([*self._uses, *loose]))
        self.least_rank = _least_ranks([*texts, *job.given])
        self.dtypes = {s.dtype: self._dtypes(s.dtype) for s in self.slots if is_symbol(s.dtype)}
        self.start = self._first_plan()

    def _slot(self, key: str, spec: Input, usage: Usage) -> Slot:
        def fresh(prefix: str) -> str:
            return f"{prefix}{next(self._fresh)}"

        kinds = [kind for flag, named in _KINDS.items() if flag in spec.admits for kind in named]
        unfit = {"layer": not spec.layer, "float": spec.index, "bool": spec.index}
        unfit["ragged"] = bool(spec.item and spec.item.shape)
        unfit["nested"] = bool(spec.item)
        kinds = [kind for kind in kinds if not unfit.get(kind)]
        if spec.admits == Admits.DATA and (usage.dtype or usage.device):
            kinds = ["dtype" if usage.dtype else "device"]  # Nothing is known of it but this use.
        if not kinds:
            raise Unrunnable(f"there is no stand-in for `{key}`")
        shape, item = spec.shape or fresh("t"), None
        if spec.item:
            sizes = {axis - 1: size for axis, size in usage.sizes.items() if axis}
            inner = replace(usage, rank=max(usage.rank - 1, 0), sizes=sizes)
            owned = replace(spec.item, index=spec.item.index or spec.index)
            item = self._slot(f"{key}[]", owned, inner)
        elif spec.admits == Admits.LIST and not _OPEN_ENDED.search(shape):
            shape = f"(*{shape}, *{fresh('t')})"  # Its items may be anything.
        value, dtype = spec.value or fresh("n"), spec.dtype or fresh("d")
        device = spec.device or fresh("v")
        return Slot(key, spec, usage, tuple(kinds), shape, value, dtype, device, item)

    def _dtypes(self, symbol: str) -> tuple[str, ...]:
        users = [slot for slot in self.slots if slot.dtype == symbol]
        if symbol[0] == "f" or any(slot.spec.layer for slot in users):
            return FLOATS
        return INDICES if any(slot.spec.index for slot in users) else DTYPES

    def is_untied(self, expression: str) -> bool:
        """Whether it is a symbol that nothing else mentions."""
        return self._uses.count(expression) == 1

    def _first_plan(self) -> Plan:
        plan: Plan = {SEED: 0, AUTOCAST: False, GRAD: "usual", SHARED: None, TRAINING: True}
        for symbol in self.symbols:
            if symbol[0] == "t":
                plan["rank", symbol] = self.least_rank.get(symbol, 0)
                plan |= {("size", f"{symbol}[{axis}]"): USUAL_SIZE for axis in range(MAX_RANK)}
            else:
                plan["size", symbol] = USUAL_SIZE
        plan |= {("dtype", symbol): choices[0] for symbol, choices in self.dtypes.items()}
        for slot in self.slots:
            kind = plan["kind", slot.key] = _likeliest_kind(slot)
            plan["fill", slot.key] = "positive" if kind in NUMBERS else "plain"
            plan["layout", slot.key] = "contiguous"
            plan["device", slot.device] = False
            likely = "bool" if slot.usage.mask else "int64" if slot.usage.integer else None
            if likely in self.dtypes.get(slot.dtype, ()):
                plan["dtype", slot.dtype] = likely
            if kind == "int" and self.is_untied(slot.value) and not slot.usage.bound:
                plan["size", slot.value] = 2
            elif kind not in NUMBERS:
                self._fit_shape(slot, plan)
        # A size such as `s1 - n2` starts at 0, and on empty tensors any two programs agree.
        for knob in self.sizes_of(self.shaped(self.slots, plan), plan):
            choices = (plan | {knob: size} for size in (plan[knob], 1, 6, 12))
            plan = min(choices, key=partial(self.shortfall, least=2))
        return plan

    def shortfall(self, plan: Plan, least: int) -> float:
        """By how much the axes of the inputs, all told, are shorter than `least`."""
        symbols = self.bind(plan)
        try:
            shapes = [evaluate(s.shape, symbols) for s in self.shaped(self.in_use(plan), plan)]
        except (ArithmeticError, LookupError):
            return math.inf
        return sum(max(least - size, 0) for shape in shapes for size in shape)

    def _fit_shape(self, slot: Slot, plan: Plan) -> None:
        is_list = plan["kind", slot.key] in SEQUENCES
        wanted = 1 if is_list and slot.item else max(slot.usage.rank, is_list)
        for knob in self.ranks_of([slot])[-1:]:
            while len(self._axes(slot, plan)) < wanted and plan[knob] < MAX_RANK:
                plan[knob] += 1
        for axis, knob_or_none in enumerate(self._axes(slot, plan)):
            if knob_or_none and axis in slot.usage.sizes:
                plan[knob_or_none] = slot.usage.sizes[axis]

    def _axes(self, slot: Slot, plan: Plan) -> list[Knob | None]:
        """For each axis, the knob that is its size, if one is."""
        marks = {1009 * (n + 1) + n * n: k for n, k in enumerate(plan) if k[0] == "size"}
        marked = plan | {knob: mark for mark, knob in marks.items()}
        try:
            return [marks.get(size) for size in evaluate(slot.shape, self.bind(marked))]
        except (ArithmeticError, LookupError, NameError, SyntaxError, TypeError) as error:
            raise Unrunnable(f"`{slot.shape}` is not a shape: {error}") from error

    def bind(self, plan: Plan) -> dict[str, Any]:
        """The value of each symbol."""
        values: dict[str, Any] = dict(_FUNCTIONS)
        for symbol in self.symbols:
            sizes = [plan[knob] for knob in sizes_in(symbol, plan)]
            values[symbol] = tuple(sizes) if symbol[0] == "t" else sizes[0]
        return values

    def in_use(self, plan: Plan, keys: Iterable[str] | None = None) -> list[Slot]:
        """The slots of some inputs or of all, less the items of what is not a list in this plan."""
        slots = [self.inputs[key] for key in (self.inputs if keys is None else keys)]
        for slot in slots:
            if slot.item and plan["kind", slot.key] in SEQUENCES:
                slots.append(slot.item)
        return slots

    def sizes_of(self, slots: Iterable[Slot], plan: Plan) -> list[Knob]:
        return sizes_in(" ".join(_sizing(slot, plan["kind", slot.key]) for slot in slots), plan)

    def ranks_of(self, slots: Iterable[Slot]) -> list[Knob]:
        """The symbols whose length is part of a slot's rank."""
        open_ended = (name for slot in slots for name in _OPEN_ENDED.findall(slot.shape))
        return [("rank", symbol) for symbol in dict.fromkeys(open_ended)]

    def shaped(self, slots: Iterable[Slot], plan: Plan) -> list[Slot]:
        return [s for s in slots if plan["kind", s.key] in ("tensor", "array", *SEQUENCES)]

    def reranked(self, plan: Plan, knobs: Iterable[Knob], by: int) -> Plan:
        """The changes that move ranks up or down, as far as they can go."""
        return {k: min(max(plan[k] + by, self.least_rank.get(k[1], 0)), MAX_RANK) for k in knobs}

    def retyped(self, slots: Iterable[Slot], dtype: str) -> Plan:
        return {("dtype", s.dtype): dtype for s in slots if dtype in self.dtypes.get(s.dtype, ())}


def _sizing(slot: Slot, kind: str) -> str:
    """The expression that holds the sizes of a slot."""
    if kind in (*NUMBERS, "dtype", "device"):
        return slot.value if kind == "int" else ""
    return slot.spec.layer or "" if kind == "layer" else slot.shape


def sizes_in(text: str, plan: Plan) -> list[Knob]:
    """The sizes that expressions read: one for `t1[0]`, and as many as it has for `t1`."""
    knobs = []
    for symbol, start, colon in _REFERENCE.findall(text):
        if symbol[0] != "t":
            knobs.append(("size", symbol))
            continue
        axes = range(plan["rank", symbol])[int(start or 0) :]
        knobs += [
            ("size", f"{symbol}[{axis}]") for axis in (axes if colon or not start else axes[:1])
        ]
    return list(dict.fromkeys(knobs))


def _likeliest_kind(slot: Slot) -> str:
    usage = slot.usage
    liked: tuple[str, ...] = ("layer", "tensor")
    if not usage.rank and not usage.methods:
        whole = usage.integer or slot.spec.index
        liked = ("layer", "int", "tensor") if whole else ("layer", "float", "int")
    elif usage.scalar and not usage.methods and not slot.item:
        liked += ("nested",)
    return next((kind for kind in liked if kind in slot.kinds), slot.kinds[0])


def _least_ranks(expressions: Iterable[str]) -> dict[str, int]:
    """`t1[2]` only has a value if `t1` holds three sizes."""
    least: dict[str, int] = {}
    for symbol, axis in re.findall(r"\b(t\d+)\[(-?\d+)\]", " ".join(expressions)):
        at = int(axis)
        least[symbol] = max(least.get(symbol, 0), at + 1, -at)
    return least
