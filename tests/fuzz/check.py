"""Rewrites a program with the verifier switched off, and runs the old text against the new."""

import sys
import trace
import traceback
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from unittest import mock

import torch

from codemods.tensor_loop import RULE
from rewriter.engine import Engine, MendError
from rewriter.source.text import Source
from rewriter.vectorize import service
from rewriter.verify.compare import Differs, Rounding, ValuesDiffer, compare, first_line
from rewriter.verify.job import Status, Verdict
from rewriter.verify.pretend import PretendDevices
from rewriter.verify.record import record
from rewriter.verify.trial import Spy
from tests.fuzz.inputs import Call
from tests.fuzz.program import FUNCTION, Program
from tests.support.loader import load

CALLS = 20
_REDRAWS = 12
_NUDGES = 6


@dataclass
class Result:
    program: Program
    rewrite: str = ""
    compared: int = 0  # Calls on which the old code returned.
    crash: str = ""
    difference: str = ""
    call: Call | None = None  # The one that showed the difference.

    @property
    def failed(self):
        return bool(self.crash or self.difference)


class _SameProcess:
    """Stands in for the worker."""

    def call(self, function, request):
        return service.vectorize(request, torch.device("cpu"))


def rewritten(text, unsafe=False):
    with mock.patch.object(service, "verify", lambda *_: Verdict(Status.PASSED, "none")):
        return Engine([RULE], _SameProcess(), unsafe).mend(Source(text, None)).after.text


def calls_for(seed, count=CALLS):
    return [Call(seed * 1000 + number) for number in range(count)]


def check(program, calls, unsafe=False):
    try:
        # The engine runs a rule until it finds nothing, and rejects what does not parse.
        text = rewritten(program.text, unsafe)
        if text == program.text:
            return Result(program)
        if rewritten(text, unsafe) != text:
            return Result(program, text, crash="a second pass changes the text")
    except MendError as error:
        frames = traceback.format_exception(error.__cause__ or error)
        return Result(program, crash="".join([f"{error}\n", *frames[-4:-1]]))
    result = Result(program, text)
    old, new = _Version(program.text, program), _Version(text, program)
    for call in calls:
        try:
            result.compared += _agree(old, new, call)
        except Differs as difference:
            return replace(result, difference=str(difference), call=call)
    return result


class _Version:
    def __init__(self, text, program):
        module = load(text)
        del sys.modules[module.__name__]
        self.function, self.parameters = getattr(module, FUNCTION), program.parameters

    def run(self, call, mode=None):
        with warnings.catch_warnings(action="ignore"), machine(call):
            arguments = call.build(self.parameters)
            with mode or nullcontext():
                return record(lambda: {"result": self.function(**arguments)}, arguments)

    def attempt(self, call):
        with suppress(Exception):
            return self.run(call)
        return None


def machine(call):
    return PretendDevices() if call.on_gpu else nullcontext()


def _agree(old, new, call):
    """Whether the call is one that the promise covers. Raises `Differs`."""
    if (before := old.attempt(call)) is None:
        return False
    try:
        _compare(old, before, new, call)
    except ValuesDiffer:
        raise
    except Differs:
        if _could_work(old, call, before):
            raise
        return False
    return True


def _could_work(old, call, before):
    """An operand that could never work may have gone unread, for lack of a trip or a branch."""
    tracer = trace.Trace(trace=False, ignoredirs=[sys.prefix, sys.base_prefix])
    for number in range(_REDRAWS):
        run = tracer.runfunc(old.attempt, replace(call, redraw=number + 1))
        if run is None or (run.backward_error and not before.backward_error):
            return False
    code = old.function.__code__
    lines = {line for *_, line in code.co_lines() if line and line > code.co_firstlineno}
    return all((code.co_filename, line) in tracer.results().counts for line in lines)


def _compare(old, before, new, call):
    try:
        after = new.run(call)
    except AssertionError:
        return  # An unsafe fix states what it takes for granted.
    except Exception as error:
        raise Differs(f"the new code raises {first_line(error)}") from error
    try:
        compare(before, after)
    except ValuesDiffer:
        spy = Spy()
        old.run(call, spy)
        nudges = (replace(call, nudge=n + 1, epsilon=spy.epsilon) for n in range(_NUDGES))
        nudged = [run for run in map(old.attempt, nudges) if run]
        compare(before, after, Rounding(spy.epsilon, 4.0, spy.steepest, nudged))
