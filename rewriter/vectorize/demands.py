"""What the uses of each value ask of it: its rank, and how exact its dtype has to be."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Fact, Shape
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import info
from rewriter.vectorize.trace.recorder import Recorder

ELEMENTWISE = frozenset({*families.UNARY, *families.BROADCASTING, g.SELECT})
KEEP_SHAPE = frozenset({*torch_api.CASTS, *families.COPIES, *families.MOVES})
_NAME_DIMS = {*families.REDUCTIONS, *families.RESHAPES, *families.ALONG_DIM}
_QUERIES = {"python.len", "size", "dim", "numel", "getitem"}
# On integers these wrap around alike at any width, if the result is cast back in the end.
_MODULAR = {"add", "sub", "mul", "neg", "square", g.SELECT}
_ANY_CAST: frozenset[str | None] = frozenset([None])


@dataclass(frozen=True)
class Demand:
    """What later code asks of a value."""

    rank: int | None = None  # It has no more dims than this, leading sizes of 1 aside.
    within: Shape | None = None  # It broadcasts to this shape, likewise.
    rank_matters: bool = False  # Some use can tell if it has such leading sizes.
    dtype_matters: bool = False  # It reaches later code without a cast.
    # The dtypes that it is cast to in the end. None among them: not after modular arithmetic alone.
    casts: frozenset[str | None] = frozenset()

    @classmethod
    def to_fill(cls, target: Fact) -> Demand:
        return cls(target.shape.rank, target.shape, casts=frozenset([target.dtype]))

    def __or__(self, other: Demand) -> Demand:
        ranks = [rank for rank in (self.rank, other.rank) if rank is not None]
        return Demand(
            min(ranks, default=None),
            self.within or other.within,
            self.rank_matters or other.rank_matters,
            self.dtype_matters or other.dtype_matters,
            self.casts | other.casts,
        )

    @property
    def single(self) -> bool:
        """Whether it is one element, in however many dims."""
        return self.rank == 0 and not self.rank_matters


Demands = dict[fx.Node, Demand]
_Asks = list[tuple[fx.Node, Demand]]
_SINGLE = Demand(rank=0, casts=_ANY_CAST)
_EXACT = Demand(rank_matters=True, dtype_matters=True)


def analyse(record: Recorder) -> Demands:
    """The demands on each value that an effect depends on."""
    # If one value of a shape is a single element, so is every other value of that shape.
    single_shapes: set[Shape] = set()
    while True:
        demands = _propagate(record, single_shapes)
        singles = (node for node, demand in demands.items() if demand.rank == 0)
        found = {record.fact(node).shape for node in singles if not info(node).path}
        if found <= single_shapes:
            return demands
        single_shapes |= found


def _propagate(record: Recorder, single_shapes: set[Shape]) -> Demands:
    demands = dict.fromkeys(record.nodes(g.STORE, g.ASSIGN), Demand())
    for node in reversed(list(record.graph.nodes)):
        if node not in demands:
            continue
        details = info(node)
        if record.fact(node).shape in single_shapes:
            demands[node] |= Demand(rank=0)
        used_under_a_test = any(info(user).path != details.path for user in node.users)
        if g.operation(node) == g.SELECT and used_under_a_test:
            demands[node] |= Demand(rank_matters=True)  # That use may see only one side.
        asks = _asks(record, node, demands[node])
        asks += [(test.node, _SINGLE) for test in (*details.path, *details.tests)]
        asks += [(result, _EXACT) for result in details.body[-1:]]
        for source, demand in asks:
            demands[source] = demands.get(source, Demand()) | demand
    return demands


def _asks(record: Recorder, node: fx.Node, own: Demand) -> _Asks:
    """What a node asks of its inputs, given what is asked of it."""
    name, fact, sources = g.operation(node), record.fact(node), node.all_input_nodes
    if name in (g.LOAD, g.STORE):
        return _asks_of_access(record, node, own)
    if name in (g.SUM_OVER, g.RUNNING_SUM) and not fact.is_number:
        term, start = g.nodes_in(node.args)
        return [(term, own)] if record.fact(start).is_number else [(term, own), (start, _EXACT)]
    if name in KEEP_SHAPE:
        if fact.dtype != record.fact(sources[0]).dtype:
            own = replace(own, dtype_matters=False, casts=frozenset([fact.dtype]))
        return [(sources[0], own), *((option, Demand()) for option in sources[1:])]
    return [(source, _passed_on(record, node, own)) for source in sources]


def _passed_on(record: Recorder, node: fx.Node, own: Demand) -> Demand:
    name, fact = g.operation(node), record.fact(node)
    if name.startswith(g.PYTHON) or fact.is_number:
        return _EXACT if name in _QUERIES else _SINGLE
    if name == g.ASSIGN and info(node).spelling != "=":
        total = record.symbols.settled(record.site.operands[info(node).name].declared)
        return Demand.to_fill(total) if total.is_tensor else _EXACT
    if name in families.COMPARISONS:
        return replace(own, dtype_matters=False, casts=_ANY_CAST)
    of_two = name in ("max", "min") and all(record.fact(a).is_tensor for a in node.args[1:])
    if name in ELEMENTWISE or (of_two and len(node.args) == 2):
        return own if name in _MODULAR or not own.casts else replace(own, casts=_ANY_CAST)
    if name in _NAME_DIMS:
        return Demand(rank_matters=True, dtype_matters=own.dtype_matters, casts=_ANY_CAST)
    return _EXACT


def _asks_of_access(record: Recorder, node: fx.Node, own: Demand) -> _Asks:
    is_load = g.operation(node) == g.LOAD
    asks = [(g.operand(node), replace(own, rank=None, within=None, rank_matters=True))]
    for index in g.indices(node):
        # A result of one element comes from indices of one element.
        single = isinstance(index, slice) or (is_load and own.single)
        demand = _SINGLE if single else Demand(rank_matters=True)
        asks += [(part, demand) for part in g.nodes_in(index)]
    if not is_load:
        asks.append((g.operand(node, 2), Demand.to_fill(record.fact(node)) | Demand(own.rank)))
    return asks


def reaches_later_code(record: Recorder) -> set[fx.Node]:
    """The values whose device shows in a result. A store copies, so it hides the device."""
    stack = [g.operand(node) for node in record.nodes(g.ASSIGN)]
    found = set()
    while stack:
        node = stack.pop()
        if node not in found and not record.fact(node).is_number:
            found.add(node)
            stack += [g.operand(node)] if g.operation(node) == g.LOAD else node.all_input_nodes
    return found
