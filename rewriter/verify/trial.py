"""One trial: the old code on a plan's inputs and, if it returns, the new code on the same."""

from __future__ import annotations

import ast
import math
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rewriter.verify.compare import (
    HALF_EPSILON,
    Differs,
    Rounding,
    ValuesDiffer,
    compare,
    epsilon_of,
    first_line,
)
from rewriter.verify.job import Job
from rewriter.verify.pretend import PretendDevices, tensors_in
from rewriter.verify.program import (
    BUILTINS,
    Condition,
    Program,
    Trace,
    environment,
    is_own_assertion,
)
from rewriter.verify.record import Array, Record, record
from rewriter.verify.space import AUTOCAST, GRAD, SEED, SHARED, Plan, Space
from rewriter.verify.usage import Usages
from rewriter.verify.values import Builder, Nudge, describe

# Not the current device, so that a bare `.cuda()` shows.
_PRETEND_GPU = torch.device("cuda:1")
_NUDGES = 6
_RETRIES_IN_HALF = 2


class RuledOut(Exception):
    """An `assert` of the new code does not admit the inputs."""


@dataclass
class Attempt:
    """What the old code did with a plan."""

    plan: Plan
    trace: Trace
    progress: tuple[Any, ...] = ()  # Greater for one that got further.
    failure: str = ""
    elements: int = 0  # Of all inputs together.
    suspects: list[str] = field(default_factory=list)  # Names that have to do with the failure.
    record: Record | None = None
    iterated: bool = False
    fast: bool = False  # The guard and the assertions of the new code hold.
    kept: list[str] = field(default_factory=list)  # Results that are still the input itself.
    written: list[str] = field(default_factory=list)

    @property
    def coverage(self) -> tuple[int, int]:
        """How many of the loops and of the statements it entered."""
        return len(self.trace.trips), len(self.trace.reached)

    @property
    def work(self) -> int:
        """Its cost in statements run. Budgets are counts, so no verdict depends on the clock."""
        return self.trace.reached.total() + self.trace.trips.total() + self.elements // 500


class Spy(TorchFunctionMode):
    """Notes what the code computes on the way."""

    def __init__(self) -> None:
        super().__init__()
        self.epsilon = 0.0
        self.convolves = False
        self.steepest = 0.0  # The largest gradient of any value.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in tensors_in(result):
            self.epsilon = max(self.epsilon, epsilon_of(tensor.dtype))
            is_convolution = getattr(func, "__name__", "").startswith("conv")
            self.convolves |= is_convolution and tensor.dtype == torch.float32
            if tensor.grad_fn is not None:
                tensor.register_hook(self._note_gradient)
        return result

    def _note_gradient(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.steepest = max(self.steepest, _largest(gradient))


def _largest(tensor: Tensor) -> float:
    return float(tensor.detach().abs().nan_to_num(0, 0).max()) if tensor.numel() else 0.0


class Bench:
    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.device = job, device
        self.old, self.new = Program(job.old, job), Program(job.new, job)
        self.usages = Usages(self.old.tree, job.inputs)
        self.space = Space(job, self.usages)
        self.max_trips = 20_000
        self.buffers: list[str] = []  # Private inputs that the old code writes.
        self._names = environment(job)
        self._given = Condition.parse(job.given, job)
        self._wanted = Condition.parse([job.guard] if job.guard else [], job) + self._assertions()
        # Rebinding `self.total` is seen by later code, whether or not the job says so.
        stored = (k for k in job.inputs if k in self.old.rebound | self.new.rebound)
        self._results = [*job.results, *(key for key in stored if not key.isidentifier())]
        self._dropped = [k for k in job.results if k in job.inputs and job.inputs[k].private]

    def _assertions(self) -> list[Condition]:
        known = {*self.job.inputs, *self._names, *BUILTINS}
        tests = (node.test for node in self.new.tree.body if isinstance(node, ast.Assert))
        return [c for test in tests for c in Condition.split(test) if known.issuperset(c.names)]

    def attempt(self, plan: Plan, insist: bool = False) -> Attempt:
        """Run the old code. With `insist`, only if the new code would take its fast path."""
        attempt = Attempt(plan, Trace(self.max_trips))
        with self._machine(plan):
            try:
                builder = self._builder(plan)
                inputs = builder.build()
            except Exception as error:
                attempt.failure = f"no inputs can be made: {first_line(error)}"
                return attempt
            attempt.elements = builder.elements
            given = [c.holds(self._names | inputs | builder.symbols) for c in self._given]
            wanted = [c.holds(self._names | inputs) for c in self._wanted]
            attempt.fast = all(wanted)
            met = given + (wanted if insist else [])
            attempt.progress = (sum(met),)
            if all(met):
                self._run_old(attempt, inputs)
            else:
                unmet = (self._given + self._wanted)[met.index(False)]
                attempt.failure = f"`{unmet.text}` does not hold"
                attempt.suspects = unmet.names
        return attempt

    def _run_old(self, attempt: Attempt, inputs: dict[str, Any]) -> None:
        trace = attempt.trace
        versions = {k: v._version for k, v in inputs.items() if isinstance(v, Tensor)}
        try:
            attempt.record, results = self._record(self.old, attempt.plan, inputs, trace)
        except Exception as error:
            attempt.failure = first_line(error)
            position, attempt.suspects = self.old.blame(error)
            worked_before = trace.reached[trace.current] > 1
        else:
            attempt.iterated = self.old.iterated(trace)
            attempt.kept = [key for key in self._dropped if results.get(key) is inputs[key]]
            attempt.written = [key for key in versions if inputs[key]._version != versions[key]]
            position, worked_before = (), bool(trace.trips)
            if not attempt.iterated:
                attempt.failure, attempt.suspects = "the loop does not repeat", self.old.bounds
        attempt.progress += (attempt.coverage, worked_before, position)

    def check(self, attempt: Attempt) -> float | None:
        """The largest error, or None if the new code rules the inputs out. Raises `Differs`."""
        try:
            return self._check(attempt, _RETRIES_IN_HALF)
        except RuledOut:
            return None
        except Differs as difference:
            raise Differs(f"{difference} ({self._describe(attempt.plan)})") from None

    def _check(self, attempt: Attempt, retries: int) -> float:
        assert attempt.record is not None
        old, new = attempt.record, self._run_new(attempt.plan)
        if attempt.plan[GRAD] == "all":
            old = _without_grad_flags(old)  # They may come from a buffer that is rightly dropped.
        try:
            return compare(old, new, ignore=attempt.kept)
        except ValuesDiffer:
            rounding = self._rounding(attempt.plan)
        try:
            return compare(old, new, rounding, ignore=attempt.kept)
        except ValuesDiffer:
            # In half precision, rounding flips a comparison now and then. A fault recurs.
            if rounding.epsilon >= HALF_EPSILON and retries and (again := self._reseeded(attempt)):
                with suppress(ValuesDiffer):
                    return self._check(again, retries - 1)
            raise

    def _run_new(self, plan: Plan) -> Record:
        try:
            return self._rerun(self.new, plan)
        except Exception as error:
            if is_own_assertion(error):
                raise RuledOut from error
            raise Differs(f"the new code raises {first_line(error)}") from error

    def _reseeded(self, attempt: Attempt) -> Attempt | None:
        plan = attempt.plan | {SEED: attempt.plan[SEED] + 1000}
        if self.attempt(_on_host(plan)).record is None:
            return None
        self._run_new(_on_host(plan))
        again = self.attempt(plan)
        return again if again.record else None

    def check_convolutions(self, plan: Plan) -> None:
        """cuDNN picks TF32 by size, so small trials would miss it even on a GPU."""
        if "conv" not in self.job.new:
            return
        spies = Spy(), Spy()
        for program, spy in zip((self.old, self.new), spies, strict=True):
            self._rerun(program, plan, spy)
        if spies[1].convolves and not spies[0].convolves:
            raise Differs("the new code adds a float32 convolution, which cuDNN may run in TF32")

    def _rounding(self, plan: Plan) -> Rounding:
        spy = Spy()
        self._rerun(self.old, plan, spy)
        inputs = self._builder(_on_host(plan)).build()
        floats = [tensor for tensor in tensors_in(inputs) if tensor.is_floating_point()]
        numbers = [abs(n) for n in inputs.values() if isinstance(n, int | float)]
        in_double = math.ulp(max(filter(math.isfinite, numbers), default=0.0))
        epsilon = max(spy.epsilon, in_double, *(epsilon_of(t.dtype) for t in floats))
        magnitude = max([1.0, *map(_largest, floats)])
        nudged = []
        for number in range(_NUDGES):
            with suppress(Exception):  # A nudge may move an index out of range.
                nudged.append(self._rerun(self.old, _on_host(plan), nudge=Nudge(epsilon, number)))
        return Rounding(epsilon, magnitude, spy.steepest, nudged)

    def _machine(self, plan: Plan) -> AbstractContextManager[Any]:
        pretend = self.device.type == "cpu" and _is_on_gpu(plan)
        return PretendDevices() if pretend else nullcontext()

    def _builder(self, plan: Plan, nudge: Nudge | None = None) -> Builder:
        gpu = _PRETEND_GPU if self.device.type == "cpu" else self.device
        return Builder(self.space, plan, gpu, self.buffers, nudge)

    def _rerun(
        self, program: Program, plan: Plan, spy: Spy | None = None, nudge: Nudge | None = None
    ) -> Record:
        with self._machine(plan):
            inputs = self._builder(plan, nudge).build()
            with spy or nullcontext():
                return self._record(program, plan, inputs, Trace(4 * self.max_trips))[0]

    def _record(
        self, program: Program, plan: Plan, inputs: dict[str, Any], trace: Trace
    ) -> tuple[Record, dict[str, Any]]:
        results: dict[str, Any] = {}

        def call() -> dict[str, Any]:
            device = self.device.type if _is_on_gpu(plan) else "cpu"
            with torch.autocast(device) if plan[AUTOCAST] else nullcontext():
                variables = program.run(self._names | inputs, trace)
            results.update({name: variables[name] for name in self._results if name in variables})
            return {
                f"{name} afterwards" if name in inputs else name: results[name] for name in results
            }

        return record(call, inputs, self._dropped), results

    def _describe(self, plan: Plan) -> str:
        with self._machine(plan):
            inputs = self._builder(plan).build()
            parts = [f"{key} = {describe(value)}" for key, value in inputs.items()]
        fills = {plan["fill", slot.key] for slot in self.space.slots} - {"plain", "positive"}
        parts += [f"values: {' and '.join(sorted(fills))}"] if fills else []
        parts += [f"{plan[SHARED][0]} overlaps {plan[SHARED][1]}"] if plan[SHARED] else []
        parts += ["under autocast"] if plan[AUTOCAST] else []
        return "; ".join([*parts, f"seed {plan[SEED]}"])


def _is_on_gpu(plan: Plan) -> bool:
    return any(value for (aspect, _), value in plan.items() if aspect == "device")


def _on_host(plan: Plan) -> Plan:
    """Values that have yet to run go here first, since on CUDA an index out of range is fatal."""
    return plan | {knob: False for knob in plan if knob[0] == "device"}


def _without_grad_flags(run: Record) -> Record:
    arrays = {path: value for path, value in run.seen.items() if isinstance(value, Array)}
    unflagged = {path: replace(array, requires_grad=False) for path, array in arrays.items()}
    return replace(run, seen=run.seen | unflagged)
