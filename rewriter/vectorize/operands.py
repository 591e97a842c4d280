"""Decides which operands need a check at run time, and which the body itself vouches for."""

from __future__ import annotations

import ast

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.analysis.facts.arithmetic import INTEGER_OPERATORS
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.demands import Demands
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.memory import grows
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.site import Operand, Retrace
from rewriter.vectorize.trace.recorder import Recorder

_TAKE_ONLY_TENSORS = {*families.UNARY, *families.REDUCTIONS, *families.PRODUCTS}


def classify(record: Recorder, demands: Demands) -> None:
    """Raises `Retrace` where an operand turns out to be a number."""
    for node, demand in demands.items():
        found = record.operand(node)
        if found is None:
            continue
        loads = [u for u in node.users if g.operation(u) == g.LOAD and g.operand(u) is node]
        _note_index_uses(record, found, loads)
        as_number = demand.single and _is_only_arithmetic(node)
        if found.checked and found.kind == Kind.TENSOR:
            _spare_tensor_check(record, found, loads)
        elif found.checked and found.kind in WHOLE:
            found.checked = found.insisted or not as_number
        elif as_number and Kind.TENSOR in found.kind and found.kind & WHOLE:
            record.site.narrow(found.text, WHOLE, checked=False)


def _note_index_uses(record: Recorder, found: Operand, loads: list[fx.Node]) -> None:
    found.index = bool(loads) and all(map(_is_only_index, loads))
    found.integers = any(map(_reaches_index, loads))
    unknown = found.kind == Kind.TENSOR and found.declared.dtype not in ("int64", "int32", "bool")
    if found.integers and unknown and hints.is_mask(record.site, found.syntax):
        raise Refusal(f"`{found.text}` may be a mask, and not indices", found.syntax)


def _spare_tensor_check(record: Recorder, found: Operand, loads: list[fx.Node]) -> None:
    if any(_shows_tensor(record, found, load) for load in loads):
        found.checked = False
    elif found.index and found.declared.within(Kind.SHAPED) and not record.site.likely:
        found.checked, found.converted = False, True


def _is_only_arithmetic(node: fx.Node) -> bool:
    """Whether a value is never stored as it is. Elsewhere a one-element tensor does as well."""
    for user in node.users:
        name, details = g.operation(user), info(user)
        if name == g.STORE:
            if user.args[2] is node and details.spelling == "=":
                return False
        elif not (
            details.axes or details.over or name.startswith(g.PYTHON) or _is_only_arithmetic(user)
        ):
            return False
    return True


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


def _has_tuple_index(access: fx.Node) -> bool:
    """Whether the user wrote `x[i, j]`, and not `x[i][j]`."""
    syntax = info(access).syntax
    return isinstance(syntax, ast.Subscript) and isinstance(syntax.slice, ast.Tuple)


def _shows_tensor(record: Recorder, found: Operand, load: fx.Node) -> bool:
    """Whether an operand is a tensor or a numpy array, and is used as only a tensor can be."""
    sliced = _has_tuple_index(load) and any(isinstance(i, slice) for i in g.indices(load))
    if info(load).path or not (sliced or found.declared.within(Kind.SHAPED)):
        return False
    return _needs_tensor(record, load, has_dims=bool(record.fact(load).shape.dims))


def _needs_tensor(record: Recorder, node: fx.Node, has_dims: bool) -> bool:
    for user in node.users:
        name, details = g.operation(user), info(user)
        if details.path:
            continue
        if name == g.STORE:  # A tensor takes numpy's scalars, but not its arrays.
            needs = has_dims and user.args[2] is node and details.spelling == "="
        elif details.style == Style.METHOD:
            needs = user.args[0] is node and name in torch_api.TENSOR_ONLY_METHODS
        elif details.style == Style.OPERATOR:  # With plain numbers, an array stays an array.
            plain = all(s is node or record.fact(s).is_number for s in user.all_input_nodes)
            needs = plain and _needs_tensor(record, user, has_dims)
        else:
            is_pythons = details.spelling in ("abs", "tensor")
            needs = name in (*_TAKE_ONLY_TENSORS, g.LAYER, g.STACK_OVER) and not is_pythons
        if needs:
            return True
    return False


def require_likely_tensors(record: Recorder, demands: Demands) -> None:
    """A check is worth writing only where it is likely to pass."""
    accesses = [
        node for node in record.nodes(g.LOAD, g.STORE) if node in demands and info(node).axes
    ]
    for found in record.site.operands.values():
        own = [node for node in accesses if record.accessed(node) is found]
        if not (own and found.may_be_a_list) or hints.is_tensor(record.site, found.syntax):
            continue
        if not any(_suggests_tensor(record, found, node, demands, accesses) for node in own):
            reason = f"`{found.text}` may be a list; annotate it as a tensor if it is one"
            raise Refusal(reason, found.syntax)


def _suggests_tensor(
    record: Recorder, found: Operand, access: fx.Node, demands: Demands, accesses: list[fx.Node]
) -> bool:
    if _has_tuple_index(access):
        return True
    axes, length = info(access).axes, str(found.declared.shape.size(0))
    if not any(length in record.site.meaning(axis.count).atoms() for axis in axes):
        # Something else counts the trips, so this has one item for each row of that.
        beside = [record.accessed(node) for node in accesses if axes <= info(node).axes]
        by_a_tensor = any(other is None or not other.may_be_a_list for other in beside)
        return by_a_tensor or found.index or demands[access].single
    # Lists are often just copied, summed or used as indices. Other arithmetic is telling.
    copied = all(
        g.operation(user) in (g.STORE, g.STACK_OVER, "python.int") for user in access.users
    )
    if copied or found.integers:
        return found.index and any(map(_picks_from_own_row, access.users))
    several = _meets_another(access, accesses) and not record.nodes(g.SUM_OVER)
    return several or len(g.indices(access)) > 1 or bool(record.nodes(g.STORE))


def _picks_from_own_row(user: fx.Node) -> bool:
    """As in `scores[i, labels[i]]`, where the labels come with the batch."""
    is_access = g.operation(user) in (g.LOAD, g.STORE)
    return is_access and g.COUNTER in map(g.operation, g.nodes_in(g.indices(user)))


def _meets_another(access: fx.Node, accesses: list[fx.Node]) -> bool:
    """Lists of feature maps are often zipped, but then each item goes its own way."""
    others = {node for node in accesses if g.operand(node) is not g.operand(access)}
    histories = (set(g.upstream(node)) for node in access.graph.nodes)
    return any(access in history and history & others for history in histories)


def assume_likely_ranks(record: Recorder, demands: Demands) -> None:
    """Where a check is needed anyway, let it also fix ranks. Raises `Retrace` if it does."""
    site, learnt = record.site, False
    for load in record.nodes(g.LOAD):
        found = record.accessed(load)
        is_open = found and found.rank is None and (found.checked or site.bold)
        if not (found and is_open and load in demands):
            continue
        rank = _likely_rank(record, found, load, demands) if record.fact(load).shape.rest else None
        if rank is not None and rank >= len(record.fact(load.args[0]).shape.dims):
            site.assume_rank(found.text, rank)
            learnt = True
    if learnt:
        raise Retrace


def _likely_rank(record: Recorder, found: Operand, load: fx.Node, demands: Demands) -> int | None:
    documented, indices = hints.documented_rank(record.site, found.syntax), g.indices(load)
    if record.fact(load).shape.dims or not all(record.fact(i).within(WHOLE) for i in indices):
        return documented
    if demands[load].rank == 0:
        return len(indices)
    weighs = any(g.operation(user) == "mul" and grows(record, user) for user in load.users)
    return documented or (len(indices) if found.index or weighs else None)
