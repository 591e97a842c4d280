"""Finds inputs on which the old code returns, by changing those that its errors point to."""

from __future__ import annotations

import ast
import random
import re
from collections import Counter
from collections.abc import Iterator

from rewriter.verify.space import GRAD, SEED, Knob, Plan, Slot, sizes_in, symbols_in
from rewriter.verify.trial import Attempt, Bench

_ATTEMPTS = 3000
_WORK = 100_000
_PATIENCE = 100  # Attempts with no progress before it starts again.
_DRIFT = 3000  # How many elements the inputs may gain with no progress to show for it.
_REPAIRS = 5
_PROBES = ("plain", "plain", "signed", "positive", "plain", "signed")
_RANK_STEPS = (-2, -1, -1, -1, 1, 1, 1, 2, 2, 3, 4)
_SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 9, 12)
# Words in an error that make one aspect of the inputs the likely cause.
_SYMPTOMS = {
    "rank": r"[Dd]imension(?! \d)|too many ind|\d-?[dD]\b|matri|ambiguous|[Ss]calar|dim\(|ndim|"
    r"len\(|single element|one element|expand|broadcast|unpack|subscriptable|not iterable",
    "size": r"out of|size|shape|repeat|unpack|too long|does not hold|length|empty|no inputs",
    "int": r"group|stride|kernel|out of|repeat",
    "dtype": r"dtype|[Tt]ype |integer|indices|not implemented|Long|Bool|Float",
    "kind": r"AttributeError|TypeError|isinstance|is_tensor",
    "fill": r"out of|domain|zero|negative|NaN|empty|repeat|KeyError",
    "grad": r"grad",
}


def _numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\b\d+\b", text)]


class Search:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._space = bench, bench.space
        self._random = random.Random(0)
        self.failures: Counter[str] = Counter()
        self._work = 0
        self._stated = set(_numbers_in(repr(bench.job)))

    def find(self) -> Attempt | None:
        """A run that goes round its loops and returns, through as many branches as can be found."""
        best = self._climb(self._attempt(self._space.start), _ATTEMPTS)
        has_branches = any(isinstance(node, ast.If) for node in ast.walk(self._bench.old.tree))
        for seed, fill in enumerate(_PROBES if has_branches else (), start=1):
            if best is None:
                break
            slots = self._space.shaped(self._space.slots, best.plan)
            probe = self._attempt(best.plan | {SEED: seed} | {("fill", s.key): fill for s in slots})
            if probe.coverage > best.coverage:
                found = self._climb(probe, _PATIENCE)
                best = found if found and found.coverage > best.coverage else best
        return best

    def _climb(self, first: Attempt, attempts: int) -> Attempt | None:
        current, stuck = first, 0
        emptiness = self._space.shortfall(first.plan, 1)
        for _ in range(attempts):
            if current.iterated:
                return current
            if current.failure.startswith("NameError") or self._work > _WORK:
                return None
            if (stuck := stuck + 1) > _PATIENCE:
                current, stuck = first, 0
            plan = current.plan | self._move(current)
            if plan == current.plan or self._space.shortfall(plan, 1) > emptiness:
                continue
            attempt = self._attempt(plan)
            if attempt.progress > current.progress or attempt.iterated:
                current, stuck = attempt, 0
            elif attempt.progress == current.progress and attempt.failure != current.failure:
                # Some errors only go once two things have changed.
                current = attempt if attempt.elements <= first.elements + _DRIFT else current
        return None

    def _attempt(self, plan: Plan) -> Attempt:
        attempt = self._bench.attempt(plan, insist=True)
        self.failures[attempt.failure] += 1
        self._work += attempt.work
        return attempt

    def _suspects(self, attempt: Attempt) -> tuple[list[Slot], list[Knob], list[Knob]]:
        """The inputs that a failure points to, their ranks and their sizes."""
        space, plan = self._space, attempt.plan
        named = [s for s in symbols_in(" ".join(attempt.suspects)) if s in space.symbols]
        keys = self._bench.usages.inputs_behind(attempt.suspects)
        slots = space.in_use(plan, keys if keys or named else None)
        ranks = space.ranks_of(space.shaped(slots, plan))
        ranks += [("rank", symbol) for symbol in named if symbol[0] == "t"]
        return slots, ranks, space.sizes_of(slots, plan) + sizes_in(" ".join(named), plan)

    def _move(self, attempt: Attempt) -> Plan:
        space, plan, pick = self._space, attempt.plan, self._random.choice
        slots, ranks, sizes = self._suspects(attempt)
        weights = [8 if re.search(words, attempt.failure) else 1 for words in _SYMPTOMS.values()]
        (aspect,) = self._random.choices(list(_SYMPTOMS), weights)
        some = pick([slots, *[[slot] for slot in slots * 2]])
        if aspect == "rank" and ranks:
            return space.reranked(plan, pick([ranks, *[[r] for r in ranks]]), pick(_RANK_STEPS))
        if aspect == "size" and sizes:
            # A large number in an error is worth a try only if the job has it too.
            quoted = [n for n in _numbers_in(attempt.failure) if n <= 30 or n in self._stated]
            near = [n + more for n in quoted for more in (0, 0, 1) if 0 < n <= 4096]
            one = [pick(sizes)]
            shaped = space.sizes_of(space.shaped(some, plan), plan)
            alike = [knob for knob in sizes if plan[knob] == plan[one[0]]]
            size = pick(pick([_SIZES, near or _SIZES]))
            return dict.fromkeys(pick([one, one, one, shaped, alike]), size)
        if aspect == "int" and (free := [knob for knob in sizes if knob[1][0] == "n"]):
            return {pick(free): pick([0, 1, 1, 2])}  # Usual for an offset, stride or group count.
        if aspect == "dtype":
            return space.retyped(some, pick(["float32", "int64", "int64", "bool"]))
        if aspect == "kind" and slots:
            slot = pick(slots)
            usual = [kind for kind in slot.kinds if kind in ("tensor", "int", "float")]
            return {("kind", slot.key): pick(pick([usual or slot.kinds] * 3 + [slot.kinds]))}
        if aspect == "fill":
            fill = pick(["plain", "positive", "positive", "wide", "ties", "ones"])
            return {SEED: pick(range(100))} | {("fill", slot.key): fill for slot in some}
        return {GRAD: "none"} if "grad" in attempt.failure else {}

    def vary(self, plan: Plan, changes: Plan) -> Attempt:
        """Try a change to a working plan. Sizes that have to equal a changed one go with it."""
        current = self._bench.attempt(plan | changes)
        moved = [knob for knob in changes if knob[0] == "size"]
        if len(moved) != 1:
            return current
        before, after = plan[moved[0]], changes[moved[0]]
        candidates = self._followers(current, moved[0], before)
        for _ in range(_REPAIRS):
            if current.record is not None or (knob := next(candidates, None)) is None:
                break
            attempt = self._bench.attempt(current.plan | {knob: after})
            # Stopping the loop short of the error is no repair.
            returned = attempt.record is not None and attempt.coverage >= current.coverage
            if returned or attempt.progress > current.progress:
                current, candidates = attempt, self._followers(attempt, moved[0], before)
        return current

    def _followers(self, attempt: Attempt, leader: Knob, size: int) -> Iterator[Knob]:
        knobs = [knob for knob in self._suspects(attempt)[2] if attempt.plan[knob] == size]
        self._random.shuffle(knobs)
        # Sizes that have to agree are most often on the same axis.
        yield from sorted(knobs, key=lambda knob: knob[1][-3:] != leader[1][-3:])
