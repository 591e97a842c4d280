"""A job's statements and conditions as code that runs on a dict of inputs."""

from __future__ import annotations

import ast
import builtins
import itertools
import pkgutil
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType, TracebackType
from typing import Any

from rewriter.verify.job import Job

_FILENAME = "<rewrite>"
_LIBRARIES = ("torch", "numpy", "math", "itertools")
# Extension modules look up `__import__` in their caller's builtins.
BUILTINS = {
    name: getattr(builtins, name)
    for name in """abs all any bool complex dict divmod enumerate filter float getattr hasattr int
    isinstance iter len list map max min next pow range reversed round set slice sorted str sum
    tuple type zip Ellipsis __import__""".split()
}
_Loop = ast.For | ast.While | ast.comprehension


class Unrunnable(Exception):
    """The job cannot be run on any input."""


class TooManyTrips(Exception):
    """The inputs make the loops longer than a trial may be."""


class _KeysToNames(ast.NodeTransformer):
    """Each input becomes a variable named by its key: `compile` takes any string as a name."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys

    def visit(self, node: ast.AST) -> Any:
        may_be_key = isinstance(node, ast.Attribute | ast.Subscript | ast.Call)
        if may_be_key and (text := ast.unparse(node)) in self._keys:
            return ast.copy_location(ast.Name(text, getattr(node, "ctx", ast.Load())), node)
        return self.generic_visit(node)


def parse(text: str, job: Job) -> ast.Module:
    try:
        tree: ast.Module = _KeysToNames(job.inputs).visit(ast.parse(textwrap.dedent(text)))
    except SyntaxError as error:
        raise Unrunnable(f"the code does not parse: {error.msg}") from error
    return tree


def names_in(node: ast.AST) -> list[str]:
    return list(dict.fromkeys(n.id for n in ast.walk(node) if isinstance(n, ast.Name)))


def environment(job: Job) -> dict[str, Any]:
    """The names that are not inputs."""
    names: dict[str, Any] = {"__builtins__": BUILTINS}
    for name, dotted in job.imports.items():
        if dotted.partition(".")[0] not in _LIBRARIES:
            raise Unrunnable(f"`{dotted}` is not part of torch, numpy, math or itertools")
        try:
            names[name] = pkgutil.resolve_name(dotted)
        except (ImportError, AttributeError, ValueError) as error:
            raise Unrunnable(f"`{dotted}` cannot be imported") from error
    return names


def compiled(node: ast.Module | ast.expr) -> CodeType:
    try:
        if isinstance(node, ast.Module):
            return compile(ast.fix_missing_locations(node), _FILENAME, "exec", optimize=0)
        return compile(ast.Expression(node), _FILENAME, "eval")
    except SyntaxError as error:
        raise Unrunnable(f"the code does not compile: {error.msg}") from error


class Condition:
    def __init__(self, node: ast.expr) -> None:
        self.text, self.names = ast.unparse(node), names_in(node)
        self._code = compiled(node)

    @classmethod
    def split(cls, node: ast.expr) -> list[Condition]:
        """One for each side of an `and`, so that a search can meet them in turn."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [part for value in node.values for part in cls.split(value)]
        return [cls(node)]

    @classmethod
    def parse(cls, texts: Iterable[str], job: Job) -> list[Condition]:
        statements = (statement for text in texts for statement in parse(f"({text})", job).body)
        return [part for s in statements if isinstance(s, ast.Expr) for part in cls.split(s.value)]

    def holds(self, names: dict[str, Any]) -> bool:
        try:
            return bool(eval(self._code, names))
        except Exception:
            return False


class Trace:
    """How far one run got."""

    def __init__(self, max_trips: int) -> None:
        self.reached: Counter[int] = Counter()
        self.trips: Counter[int] = Counter()
        self.current = -1
        self._left = max_trips

    def reach(self, statement: int) -> None:
        self.reached[statement] += 1
        self.current = statement

    def trip(self, loop: int) -> bool:
        self.trips[loop] += 1
        self._left -= 1
        if self._left < 0:
            raise TooManyTrips("the loops run for too long")
        return True

    def each(self, loop: int, items: Iterable[Any]) -> Iterator[Any]:
        return (item for item in items if self.trip(loop))


class _Instrument(ast.NodeTransformer):
    """Makes each statement and each trip of a loop report to a `Trace`."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._loops = 0
        self.innermost: list[int] = []
        self.bounds: list[str] = []

    def _report(self, method: str, number: int, at: ast.AST, *more: ast.expr) -> ast.expr:
        function = ast.Attribute(ast.Name("<trace>", ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(function, [ast.Constant(number), *more], []), at)

    def visit(self, node: ast.AST) -> Any:
        number, loops_before = next(self._numbers), self._loops
        if isinstance(node, _Loop):
            self.bounds += names_in(node.test if isinstance(node, ast.While) else node.iter)
        self.generic_visit(node)
        if isinstance(node, _Loop):
            if self._loops == loops_before:
                self.innermost.append(number)
            self._loops += 1
        if isinstance(node, ast.While):
            node.body.insert(0, ast.Expr(self._report("trip", number, node)))
        elif isinstance(node, ast.For | ast.comprehension):
            node.iter = self._report("each", number, node.iter, node.iter)
        if isinstance(node, ast.stmt):
            return [ast.Expr(self._report("reach", number, node)), node]
        return node


class Program:
    """One version of the statements."""

    def __init__(self, text: str, job: Job) -> None:
        self.tree = parse(text, job)
        instrument = _Instrument()
        self._code = compiled(instrument.visit(parse(text, job)))
        self._innermost = instrument.innermost
        self.bounds = instrument.bounds  # The names that decide how long the loops run.
        self._names = [node for node in ast.walk(self.tree) if isinstance(node, ast.Name)]
        self.rebound = {node.id for node in self._names if isinstance(node.ctx, ast.Store)}

    def run(self, names: Mapping[str, Any], trace: Trace) -> dict[str, Any]:
        """The variables afterwards."""
        variables = {**names, "<trace>": trace}
        exec(self._code, variables)
        return variables

    def iterated(self, trace: Trace) -> bool:
        return not self._innermost or any(trace.trips[loop] > 1 for loop in self._innermost)

    def blame(self, error: BaseException) -> tuple[tuple[int, ...], list[str]]:
        """How far into the code an error came, and the names in the expression that raised it."""
        frames = [f for f in _frames(error) if f.tb_frame.f_code.co_filename == _FILENAME]
        if not frames or isinstance(error, TooManyTrips):
            return (), self.bounds
        positions = frames[-1].tb_frame.f_code.co_positions()
        first, last, left, right = next(itertools.islice(positions, frames[-1].tb_lasti // 2, None))
        start, end = (first or 0, left or 0), (last or 0, right or 0)
        names = [node.id for node in self._names if start <= (node.lineno, node.col_offset) < end]
        return tuple(frame.tb_lasti for frame in frames), names


def is_own_assertion(error: BaseException) -> bool:
    """Whether an `assert` of the code itself failed, and not one inside torch."""
    *_, innermost = _frames(error)
    return isinstance(error, AssertionError) and innermost.tb_frame.f_code.co_filename == _FILENAME


def _frames(error: BaseException) -> Iterator[TracebackType]:
    frame = error.__traceback__
    while frame is not None:
        yield frame
        frame = frame.tb_next
