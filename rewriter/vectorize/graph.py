"""What the nodes of our `torch.fx` graphs carry, and how nodes are made.

One iteration of a loop and its batched form are both such graphs. A placeholder is a piece of
source text. Any other node is a `call_method` whose target is the operator's name in
`analysis.facts.families`, however the user spelled it, or one of the names below.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.sizes import ONE, ZERO, Size
from rewriter.vectorize.refusal import quote

COUNTER = "counter"  # (): which trip of its axis this is, from 0.
LOAD = "load"  # (tensor, indices)
STORE = "store"  # (tensor, indices, value); `spelling` is `=`, `+=` or the like.
SUM_OVER = "sum_over"  # (value,): summed over the axes in `over`.
STACK_OVER = "stack_over"  # (value,): with the axes in `over` as its leading dims.
RUNNING_SUM = "running_sum"  # (value,): summed over the trips so far of the axis in `over`.
LARGEST = "largest"  # (int,): the largest over the axes in `over`, as a Python int.
SELECT = "select"  # (condition, value, other value)
ASSIGN = "assign"  # (value,): binds `name` for later code; `spelling` is `=`, `+=` or `-=`.
PART = "part"  # (tuple, position): one of the names that a tuple is unpacked into.
HELPER = "helper"  # A call of one of the user's functions, which is known to be pure.
LAYER = "layer"  # (layer, value)
PYTHON = "python."  # Prefix of operators that Python, not torch, carries out: `python.int`.


class Style(enum.Enum):
    TEXT = enum.auto()
    OPERATOR = enum.auto()
    FUNCTION = enum.auto()
    METHOD = enum.auto()
    ATTRIBUTE = enum.auto()
    SUBSCRIPT = enum.auto()
    DEFINITION = enum.auto()
    CALL = enum.auto()  # Of its first argument.
    STATEMENT = enum.auto()


@dataclass(eq=False)
class Axis:
    """One level of a nest. Its variable is `start + step * counter`, and the counter runs up."""

    name: str
    symbol: str  # Stands for the counter in a `Size`.
    count: Size
    start: Size = ZERO
    step: Size = ONE
    stop: Size | None = None  # As the user wrote it, where `count` is derived from it.
    backwards: bool = False  # The loop takes the trips from last to first.
    length: fx.Node | None = None  # In place of `count`, for the trips that a condition picks.

    @property
    def size(self) -> Size | fx.Node:
        return self.length or self.count

    @property
    def size_in_shape(self) -> Size | int:
        """For a shape whose other sizes are given."""
        return -1 if self.length else self.count

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Test:
    """A condition that code runs under."""

    node: fx.Node
    holds: bool = True
    protects: bool = True  # Whether indices may be out of range where it fails.


Path = tuple[Test, ...]


@dataclass
class Info:
    style: Style
    spelling: str = ""
    fact: Fact = field(default_factory=lambda: Fact(Kind.ANY))  # Of one iteration's value.
    axes: frozenset[Axis] = frozenset()  # Those along which the value varies.
    size: Size | None = None  # An int as a polynomial of counters and source text.
    name: str = ""  # The user's name for the value.
    hint: str = ""  # A name for it, should it need one.
    syntax: ast.expr | ast.stmt | None = None
    path: Path = ()
    gathers: bool = False  # Of a batched load: it has index tensors, so it copies.
    over: tuple[Axis, ...] = ()
    tests: Path = ()  # Of a sum: it takes in only the trips on which these hold.
    loops: tuple[Axis, ...] = ()  # The levels around a store.
    body: tuple[fx.Node, ...] = ()  # What a helper does; the last node is its result.
    lines: tuple[str, ...] = ()  # The parameters and then the body of a new local function.


def info(node: fx.Node) -> Info:
    found: Info = node.meta["info"]
    return found


def varies(size: Size) -> bool:
    """Whether a size has a counter in it."""
    return any(str(atom).startswith("#") for atom in size.atoms())


def varying(path: Path) -> Path:
    """The tests that differ from trip to trip. The others are options."""
    return tuple(test for test in path if info(test.node).axes)


def shown(node: fx.Node) -> str:
    """The user's code for a node, to quote in a reason."""
    return quote(info(node).syntax)


def add(
    graph: fx.Graph,
    target: str,
    details: Info,
    arguments: Sequence[Any] = (),
    keywords: Mapping[str, Any] | None = None,
) -> fx.Node:
    kind = "placeholder" if details.style == Style.TEXT else "call_method"
    node = graph.create_node(kind, target, tuple(arguments), dict(keywords or {}), name="v")
    node.meta["info"] = details
    return node


def operation(node: fx.Node) -> str:
    return "" if node.op == "placeholder" else str(node.target)


def nodes_in(*arguments: Any) -> list[fx.Node]:
    """The nodes within tuples, lists, dicts and slices."""
    found: list[fx.Node] = []
    fx.node.map_arg(arguments, lambda node: found.append(node) or node)  # type: ignore[func-returns-value]
    return found


def axes_of(*arguments: Any) -> frozenset[Axis]:
    return frozenset().union(*(info(node).axes for node in nodes_in(*arguments)))


def upstream(*roots: fx.Node) -> Iterator[fx.Node]:
    """The roots and all that they are computed from, each once."""
    stack, seen = list(roots), set(roots)
    while stack:
        node = stack.pop()
        yield node
        fresh = [source for source in node.all_input_nodes if source not in seen]
        seen.update(fresh)
        stack += fresh


def operand(node: fx.Node, position: int = 0) -> fx.Node:
    found = node.args[position]
    assert isinstance(found, fx.Node)
    return found


def indices(node: fx.Node) -> tuple[Any, ...]:
    """Of a load or store: nodes, slices of nodes, None and Ellipsis."""
    found = node.args[1]
    assert isinstance(found, tuple)
    return found


def indexed_dim(subscript: Sequence[Any], position: int) -> int:
    """The dim that one of the indices applies to. After `...`, it counts from the end."""
    before, after = subscript[:position], subscript[position:]
    if ... in before:
        return -sum(index is not None for index in after)
    return sum(index is not None for index in before)
