"""What the uses of each value show about it: its rank, and how exact its dtype has to be."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.analysis.facts.arithmetic import INTEGER_OPERATORS
from rewriter.analysis.facts.fact import Fact, Kind, Shape
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.site import Retrace
from rewriter.vectorize.trace.recorder import Recorder

ELEMENTWISE = frozenset({*families.UNARY, *families.BROADCASTING, g.SELECT})
KEEP_SHAPE = frozenset({*torch_api.CASTS, *families.COPIES, *families.MOVES})
_NEED_FLOATS = {"log_softmax", "mean", "softmax"}
# On integers these wrap around alike at any width, if the result is cast back in the end.
_MODULAR = {"add", "sub", "mul", "neg", "square", g.SELECT, g.SUM_OVER, *families.COPIES}


@dataclass(frozen=True)
class Demand:
    """What later code asks of a value."""

    rank: int | None = None  # It has no more dims than this, leading sizes of 1 aside.
    within: Shape | None = None  # It broadcasts to this shape, likewise.
    rank_matters: bool = False  # Some use can tell if it has such leading sizes.
    dtype_matters: bool = False  # It reaches later code without a cast.
    # The dtypes that it is cast to in the end. None among them: not after modular arithmetic alone.
    casts: frozenset[str | None] = frozenset()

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
        return self.rank == 0 and not self.rank_matters


_SINGLE = Demand(rank=0, casts=frozenset([None]))
_EXACT = Demand(rank_matters=True, dtype_matters=True)


def analyse(record: Recorder) -> dict[fx.Node, Demand]:
    """The demands on each value that is used. Raises `Retrace` if operands turn out better known."""
    _learn_ranks(record)
    single_shapes: set[Shape] = set()
    while True:
        demands = _propagate(record, single_shapes)
        found = {
            record.fact(n).shape for n, d in demands.items() if d.rank == 0 and not info(n).path
        }
        if found <= single_shapes:
            break
        single_shapes |= found
    _classify_operands(record, demands)
    require_safe_hoisting(record, demands)
    return demands


def _propagate(record: Recorder, single_shapes: set[Shape]) -> dict[fx.Node, Demand]:
    demands: dict[fx.Node, Demand] = {}
    for node in reversed(record.graph.nodes):
        if g.operation(node) in (g.STORE, g.ASSIGN):
            demands[node] = Demand()
        if node not in demands:
            continue
        if record.fact(node).shape in single_shapes:
            demands[node] |= Demand(rank=0)
        if g.operation(node) == g.SELECT and any(
            info(u).path != info(node).path for u in node.users
        ):
            demands[node] |= Demand(rank_matters=True)  # That use may see only one side.
        asked = [
            *_asks(record, node, demands[node]),
            *((test.node, _SINGLE) for test in (*info(node).path, *info(node).tests)),
        ]
        asked += [(part, _EXACT) for part in info(node).body[-1:]]
        for source, demand in asked:
            demands[source] = demands[source] | demand if source in demands else demand
    return demands


def reaches_later_code(record: Recorder) -> set[fx.Node]:
    """The values whose device shows in a result. A store copies, so it hides the device."""
    stack = [g.operand(node) for node in record.graph.nodes if g.operation(node) == g.ASSIGN]
    found = set()
    while stack:
        node = stack.pop()
        if node not in found and not record.fact(node).is_number:
            found.add(node)
            stack += [g.operand(node)] if g.operation(node) == g.LOAD else node.all_input_nodes
    return found


def _asks(record: Recorder, node: fx.Node, own: Demand) -> list[tuple[fx.Node, Demand]]:
    name, fact, sources = g.operation(node), record.fact(node), node.all_input_nodes
    lossy = own.casts if name in _MODULAR else frozenset([None] if own.casts else [])
    if name in (g.STORE, g.LOAD):
        asks = [(g.operand(node), Demand(None, None, True, own.dtype_matters, own.casts))]
        for index in g.indices(node):
            # A result of one element comes from indices of one element.
            single = isinstance(index, slice) or (name == g.LOAD and own.single)
            asks += [
                (n, _SINGLE if single else Demand(rank_matters=True)) for n in g.nodes_in(index)
            ]
        if name == g.STORE:
            rank = 0 if own.rank == 0 else fact.shape.rank
            asks.append(
                (g.operand(node, 2), Demand(rank, fact.shape, casts=frozenset([fact.dtype])))
            )
        return asks
    if name.startswith(g.PYTHON) or name in ("item", g.LARGEST) or fact.is_number:
        is_query = name in ("python.len", "size", "dim", "numel", "getitem")
        return [(source, _EXACT if is_query else _SINGLE) for source in sources]
    if name in (g.SUM_OVER, g.RUNNING_SUM):
        start = record.fact(g.operand(node, 1))
        return [
            (g.operand(node), own),
            *([] if start.is_number else [(g.operand(node, 1), _EXACT)]),
        ]
    if name == g.ASSIGN and info(node).spelling != "=":
        total = record.site.operand(ast.Name(info(node).name))[1]
        if total.is_tensor:
            return [
                (sources[0], Demand(total.shape.rank, total.shape, casts=frozenset([total.dtype])))
            ]
    if name in ELEMENTWISE or (
        name in ("max", "min")
        and len(sources) == 2
        and fact.is_tensor
        and record.fact(sources[1]).is_tensor
    ):
        matters = own.dtype_matters and name not in families.COMPARISONS
        casts = frozenset([None]) if name in families.COMPARISONS else lossy
        return [
            (source, Demand(own.rank, own.within, own.rank_matters, matters, casts))
            for source in sources
        ]
    if name in KEEP_SHAPE:
        recast = fact.dtype != record.fact(sources[0]).dtype
        passed = (
            Demand(own.rank, own.within, own.rank_matters, False, frozenset([fact.dtype]))
            if recast
            else own
        )
        return [(sources[0], passed), *((source, Demand()) for source in sources[1:])]
    if name in families.REDUCTIONS or name in families.RESHAPES or name in families.ALONG_DIM:
        return [
            (source, Demand(None, None, True, own.dtype_matters, frozenset([None])))
            for source in sources
        ]
    return [(source, _EXACT) for source in sources]


def require_safe_hoisting(record: Recorder, demands: dict[fx.Node, Demand]) -> None:
    """What does not vary is worked out once, even where the loop would never have got to it."""
    for node in record.graph.nodes:
        details = info(node)
        if node.op == "placeholder" or details.axes or details.over or not _may_raise(record, node):
            continue
        if node in demands and g.axes_of([test.node for test in details.path]):
            raise Refusal(
                f"{quote(details.syntax)} could fail where no trip gets to it", details.syntax
            )
        record.site.needs_trips.update(details.loops)


def _may_raise(record: Recorder, node: fx.Node) -> bool:
    """Whether an operation fails on an empty tensor, or on a size of 0."""
    name, fact = g.operation(node), record.fact(node)
    if name == g.LOAD:
        return any(isinstance(index, fx.Node) for index in g.indices(node))
    if name in ("div", "floor_divide", "remainder") and not fact.is_tensor:
        divisor = record.fact(node.args[1])
        known = isinstance(divisor.constant, int | float) or (
            divisor.value and record.site.shows(divisor.value - 1, running=False)
        )
        return not known
    if name in ("python.log", "python.log2", "python.log10", "python.sqrt"):
        return not isinstance(record.fact(node.args[0]).constant, int | float)
    return (
        name in ("amax", "amin", "argmax", "argmin", "max", "min") and len(node.all_input_nodes) < 3
    )


def _learn_ranks(record: Recorder) -> None:
    """Take in the ranks and dtypes without which the body would raise."""
    symbols = record.symbols

    def known() -> list[Fact]:
        return [symbols.settled(found.declared) for found in record.site.operands.values()]

    before = known()
    for node in record.graph.nodes:
        name = g.operation(node)
        if info(node).path or node.op == "placeholder":
            continue
        shapes = [record.fact(argument).shape for argument in node.args]
        if ranks := families.PRODUCTS.get(name):
            for shape, rank in zip(shapes, ranks, strict=False):
                symbols.learn_rank(shape, rank)
        elif name in (g.LOAD, g.STORE):
            used = sum(
                isinstance(i, slice) or record.fact(i).within(WHOLE) for i in g.indices(node)
            )
            symbols.learn_rank(shapes[0], used, exact=False)
        elif name == "permute" and len(node.args) > 2:
            symbols.learn_rank(shapes[0], len(node.args) - 1)
        elif name in ("matmul", "linalg.cross", g.LAYER) and record.fact(node.args[-1]).is_tensor:
            is_pointwise = name == g.LAYER and not info(node).fact.fresh
            for shape in [] if is_pointwise else shapes[name == g.LAYER :]:
                symbols.learn_rank(shape, 1, exact=False)
        if (
            name in _NEED_FLOATS
            and "dtype" not in node.kwargs
            and record.fact(node.args[0]).dtype[1:].isdigit()
        ):
            symbols.floating.add(record.fact(node.args[0]).dtype)
        if name == g.STORE:
            _learn_from_store(record, node)
    if before != known():
        raise Retrace


def _learn_from_store(record: Recorder, store: fx.Node) -> None:
    """A value can outrank its target only by leading sizes of 1, and `squeeze()` leaves none."""
    value, rank = g.operand(store, 2), record.fact(store).shape.rank
    if g.operation(value) == g.LOAD and record.fact(g.operand(value)).squeezed:
        first, *others = g.indices(value)
        if first == slice(None) and others and len(record.fact(value).shape.dims) == rank:
            record.symbols.learn_rank(record.fact(value).shape, rank)


def _classify_operands(record: Recorder, demands: dict[fx.Node, Demand]) -> None:
    """Decide which operands need a check at run time, and which the body itself vouches for."""
    site = record.site
    for node, demand in demands.items():
        found = site.operands.get(info(node).spelling) if node.op == "placeholder" else None
        if found is None:
            continue
        loads = [u for u in node.users if g.operation(u) == g.LOAD and g.operand(u) is node]
        found.index = bool(loads) and all(_is_only_index(load) for load in loads)
        found.integers = any(map(_reaches_index, loads))
        if (
            found.integers
            and not _has_known_dtype(record, node)
            and hints.is_mask(site, found.syntax)
        ):
            raise Refusal(f"{quote(found.syntax)} may be a mask, and not indices", found.syntax)
        if found.checked and found.kind == Kind.TENSOR:
            found.checked = not any(_shows_tensor(record, load) for load in loads)
            if (
                found.checked
                and found.index
                and not site.likely
                and found.declared.within(Kind.SHAPED)
            ):
                found.checked, found.converted = False, True
        elif found.checked and found.kind in WHOLE:
            found.checked = not (demand.single and _only_meets_trips(node)) or found.insisted
        elif (
            Kind.TENSOR in found.kind
            and found.kind & WHOLE
            and demand.single
            and _only_meets_trips(node)
        ):
            site.narrow(info(node).spelling, WHOLE, checked=False)


def _only_meets_trips(node: fx.Node) -> bool:
    """Whether a value only takes part in arithmetic, where a tensor of one element does as well."""

    def meets(user: fx.Node) -> bool:
        if g.operation(user) == g.STORE:
            return node is not user.args[2] or info(user).spelling != "="
        return (
            bool(info(user).axes or info(user).over)
            or g.operation(user).startswith(g.PYTHON)
            or _only_meets_trips(user)
        )

    return all(map(meets, node.users))


def _is_only_index(node: fx.Node) -> bool:
    def as_index(user: fx.Node) -> bool:
        if g.operation(user) in ("item", "python.int"):
            return _is_only_index(user)
        is_access = g.operation(user) in (g.LOAD, g.STORE)
        return is_access and node not in g.nodes_in(user.args[0], user.args[2:])

    return bool(node.users) and all(map(as_index, node.users))


def _reaches_index(node: fx.Node) -> bool:
    for user in node.users:
        name = g.operation(user)
        if name in (g.LOAD, g.STORE) and node in g.nodes_in(user.args[1]):
            return True
        if name in ("item", *INTEGER_OPERATORS) and _reaches_index(user):
            return True
    return False


def _has_known_dtype(record: Recorder, node: fx.Node) -> bool:
    return record.fact(node).dtype in ("int64", "int32", "bool") or not record.fact(node).is_tensor


def _shows_tensor(record: Recorder, load: fx.Node) -> bool:
    """Whether an operand that is a tensor or a numpy array is used as only a tensor can be."""
    declared = record.site.operands[info(g.operand(load)).spelling].declared
    sliced = len(g.indices(load)) > 1 and any(isinstance(index, slice) for index in g.indices(load))
    written = isinstance(info(load).syntax, ast.Subscript) and isinstance(
        info(load).syntax.slice, ast.Tuple
    )  # type: ignore[union-attr]
    if info(load).path or not (declared.within(Kind.SHAPED) or (sliced and written)):
        return False
    return _needs_tensor(record, load, has_dims=bool(record.fact(load).shape.dims))


def _needs_tensor(record: Recorder, node: fx.Node, has_dims: bool) -> bool:
    for user in node.users:
        name, style = g.operation(user), info(user).style
        if info(user).path:
            continue
        if name == g.STORE and user.args[2] is node and info(user).spelling == "=" and has_dims:
            return True
        if name == g.LAYER or (name == g.STACK_OVER and info(user).spelling != "tensor"):
            return True
        if user.args[0] is node and style == Style.METHOD and name in torch_api.TENSOR_ONLY_METHODS:
            return True
        is_torch = style == Style.FUNCTION and (
            name in families.UNARY or name in families.REDUCTIONS or name in families.PRODUCTS
        )
        if is_torch and info(user).spelling != "abs":
            return True
        # With plain numbers, an array stays an array.
        others = [source for source in user.all_input_nodes if source is not node]
        if style == Style.OPERATOR and all(record.fact(other).is_number for other in others):
            if _needs_tensor(record, user, has_dims):
                return True
    return False
