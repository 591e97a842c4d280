"""Runs a rewrite against the code that it replaces, on inputs that cover what the source admits."""

from __future__ import annotations

import itertools
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch

from rewriter.verify.compare import Differs
from rewriter.verify.job import Job, Status, Verdict
from rewriter.verify.program import Unrunnable
from rewriter.verify.search import Search
from rewriter.verify.space import AUTOCAST, SEED, Knob, Plan, evaluate
from rewriter.verify.trial import Attempt, Bench
from rewriter.verify.variations import Variations

_ENOUGH_TRIALS = 5
_WORK = 9000
_WORK_PER_TRIAL = 35
_LEAST_OF_EACH_FAMILY = 6
_COMBINED_TRIALS = 30
_REPLAYS_ON_GPU = 20
_Family = Callable[[Variations], Iterable[Plan]]
_FAMILIES: tuple[_Family, ...] = (
    Variations.modes,
    Variations.values,
    Variations.small_sizes,
    Variations.dtypes,
    Variations.kinds,
    Variations.memory,
    Variations.other_sizes,
    Variations.single_values,
)


def verify(job: Job, device: torch.device) -> Verdict:
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        torch.enable_grad(),
        # Old code that spans the CPU and a GPU races with itself in a threaded backward pass.
        torch.autograd.set_multithreading_enabled(False),
    ):
        try:
            session = _Session(Bench(job, device))
        except Unrunnable as error:
            return Verdict(Status.UNCHECKED, "cpu", detail=str(error))
        try:
            session.run()
        except Differs as difference:
            return session.verdict(Status.DIFFERS, str(difference))
        except Unrunnable as error:
            return session.verdict(Status.UNCHECKED, str(error))
        return session.verdict(Status.PASSED)


class _Session:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._search = bench, Search(bench)
        self._random = random.Random(0)
        self._tried: set[tuple[object, ...]] = set()
        self._coverage = (0, 0)
        self._working: list[
            Plan
        ] = []  # Both versions agreed, on the fast path, over several trips.
        self._written: list[str] = []
        self._trials = self._work = 0
        self._largest_error = 0.0
        self._used_gpu = False

    def verdict(self, status: Status, detail: str = "") -> Verdict:
        device = self._bench.device
        name = str(device) if self._used_gpu else "cpu"
        if name.startswith("cuda"):
            name += f" ({torch.cuda.get_device_name(device)})"
        return Verdict(status, name, self._trials, self._largest_error, detail)

    def run(self) -> None:
        first = self._first_plan()
        ranked = [first, *self._try_all(first, Variations.ranks)]
        # Equal sizes hide swapped axes, and unequal ones hide a wrong broadcast.
        uneven = [self._made_uneven(plan) for plan in ranked[:2]]
        for plan in ranked:
            self._try_all(plan, Variations.mixed_dtypes)
        self._try_families([*uneven, *ranked[:3]])
        self._try_all(uneven[0], Variations.long_loops)
        self._try_combinations()
        self._try_devices([*uneven, *ranked[2:4]])
        for _ in range(4 * _ENOUGH_TRIALS):
            if len(self._working) >= _ENOUGH_TRIALS:
                return
            self._count(self._bench.attempt(first | {SEED: self._random.randrange(10**6)}))
        raise Unrunnable(f"the loop and its rewrite both ran on only {len(self._working)} inputs")

    def _first_plan(self) -> Plan:
        found = self._search.find()
        if found is None:
            ((commonest, _),) = self._search.failures.most_common(1)
            raise Unrunnable(f"found no inputs on which the loop runs: {commonest}")
        bench = self._bench
        self._written, self._coverage = found.written, found.coverage
        bench.buffers = [key for key in found.written if bench.job.inputs[key].private]
        bench.max_trips = max(1000, 4 * found.trace.trips.total())
        self._count(bench.attempt(found.plan))
        return found.plan

    def _variations(self, plan: Plan) -> Variations:
        return Variations(self._bench.space, plan, self._written)

    def _count(self, attempt: Attempt) -> bool:
        """Check the new code if the old returned, and say whether the plan is one to build on."""
        self._work += attempt.work
        if attempt.record is None or (error := self._bench.check(attempt)) is None:
            return False
        self._trials += 1
        self._work += _WORK_PER_TRIAL
        self._largest_error = max(self._largest_error, error)
        if attempt.iterated and attempt.fast:
            self._working.append(attempt.plan)
        return attempt.iterated and attempt.fast

    def _try(self, plan: Plan, changes: Plan) -> Plan | None:
        """The changed plan, if it works."""
        changed = plan | changes
        if changed == plan or _is_too_coarse(changed) or not self._is_new(changed):
            return None
        attempt = self._search.vary(plan, changes | {SEED: len(self._tried)})
        if attempt.record is None:
            self._work += attempt.work
            return None
        # With no trips anything returns, so that only counts for sizes shrunk from a working plan.
        if not attempt.iterated and any(aspect not in ("size", "fill") for aspect, _ in changes):
            return None
        # Nor does a rank that works only because the branch that it breaks was not taken.
        if any(aspect == "rank" for aspect, _ in changes) and attempt.coverage < self._coverage:
            return None
        if self._count(attempt):
            return attempt.plan
        if not attempt.iterated and list(changes.values()) == [0]:
            self._try_empty_operands(plan, attempt.plan, next(iter(changes)))
        return None

    def _try_empty_operands(self, working: Plan, idle: Plan, bound: Knob) -> None:
        """With a bound of 0, also empty the axes that it runs along: those that grow with it."""
        grown = self._search.vary(working, {bound: working[bound] + 1})
        if grown.iterated:
            idle = idle | {knob: 0 for knob in working if grown.plan[knob] != working[knob]}
        for emptied in (idle, self._flattened(idle)):
            if self._is_new(emptied):
                self._count(self._bench.attempt(emptied))

    def _flattened(self, plan: Plan) -> Plan:
        """An empty batch often comes as `torch.zeros(0)`, whatever the rank of a full one."""
        space = self._bench.space
        for slot in space.shaped(space.in_use(plan), plan):
            shape = evaluate(slot.shape, space.bind(plan))
            if shape[:1] == (0,):
                flat = plan | space.reranked(plan, space.ranks_of([slot]), 1 - len(shape))
                plan = flat if evaluate(slot.shape, space.bind(flat)) == (0,) else plan
        return plan

    def _is_new(self, plan: Plan) -> bool:
        """Whether the plan, seed aside, is met for the first time."""
        count = len(self._tried)
        self._tried.add(tuple((plan | {SEED: 0}).values()))
        return len(self._tried) > count

    def _try_all(self, plan: Plan, family: _Family) -> list[Plan]:
        tried = (self._try(plan, changes) for changes in family(self._variations(plan)))
        return [working for working in tried if working is not None]

    def _made_uneven(self, plan: Plan) -> Plan:
        for changes in self._variations(plan).unequal_sizes():
            if all(plan[knob] == self._bench.space.start[knob] for knob in changes):
                plan = self._try(plan, changes) or plan
        return plan

    def _try_families(self, plans: Sequence[Plan]) -> None:
        """The families take turns, so that each has its share when the work runs out."""
        rounds = itertools.zip_longest(*(self._spread(family, plans) for family in _FAMILIES))
        for number, turns in enumerate(rounds):
            if self._work > _WORK and number >= _LEAST_OF_EACH_FAMILY:
                return
            for plan, changes in filter(None, turns):
                self._try(plan, changes)

    def _spread(self, family: _Family, plans: Sequence[Plan]) -> Iterator[tuple[Plan, Plan]]:
        """Each change of a family on the first plan, and then on the others in turn."""
        first, *others = [[(p, c) for c in family(self._variations(p))] for p in plans]
        yield from first
        for turn in range(len(others)):
            for number, choices in enumerate(itertools.zip_longest(*others)):
                if choice := choices[(number + turn) % len(choices)]:
                    yield choice

    def _try_combinations(self) -> None:
        for _ in range(_COMBINED_TRIALS):
            if not self._working or self._work > 1.2 * _WORK:
                return
            plan = self._random.choice(self._working)
            family = self._random.choice([*_FAMILIES, Variations.ranks])
            if choices := list(family(self._variations(plan))):
                self._try(plan, self._random.choice(choices))

    def _try_devices(self, plans: Sequence[Plan]) -> None:
        """An index out of range is fatal on CUDA, so only what passed on the CPU goes there."""
        bench, passed = self._bench, list(self._working)
        placed = [
            plan | changes
            for plan in plans
            if plan in passed
            for changes in self._variations(plan).devices()
            if any(changes.values())
        ]
        if placed:
            bench.check_convolutions(next(plan for plan in plans if plan in passed))
        if placed and bench.device.type != "cpu":
            sample = self._random.sample(passed, min(_REPLAYS_ON_GPU, len(passed)))
            sample += [plan for plan in passed if plan[AUTOCAST]][:2]
            placed += [plan | self._variations(plan).all_on_gpu() for plan in sample]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for plan in {tuple(plan.values()): plan for plan in placed}.values():
                attempt = bench.attempt(plan)
                self._used_gpu |= attempt.iterated and bench.device.type != "cpu"
                if attempt.iterated:
                    self._count(attempt)


def _is_too_coarse(plan: Plan) -> bool:
    """Half precision on extreme or tied values says more about rounding than about the rewrite."""
    choices = set(plan.values())
    is_half = plan[AUTOCAST] or not choices.isdisjoint(("float16", "bfloat16"))
    return bool(is_half) and not choices.isdisjoint(("far", "wide", "ties", "zeros", "ones"))
