"""Shows that the trips of a nest are independent, so that each statement can run for all at once."""

from __future__ import annotations

import ast
import math
from itertools import combinations_with_replacement
from typing import Any

from torch import fx

from rewriter.analysis.facts.sizes import ZERO, Size
from rewriter.analysis.facts.storage import is_private
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Axis, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.screen import QUERIES
from rewriter.vectorize.trace.recorder import Recorder

_ONLY_LOOK = {*QUERIES, "device", "dtype", "python.len"}


def check(record: Recorder) -> None:
    """Raises `Refusal` where one trip may see, or undo, what another does."""
    nodes: list[fx.Node] = list(record.graph.nodes)
    order = {node: position for position, node in enumerate(nodes)}
    stores = [node for node in nodes if g.operation(node) == g.STORE]
    for base in dict.fromkeys(map(g.operand, stores)):
        accesses = sorted(_accesses(base), key=order.__getitem__)
        for first, second in combinations_with_replacement(accesses, 2):
            if g.STORE in (g.operation(first), g.operation(second)):
                _check_pair(record, first, second)
        for load in (node for node in accesses if g.operation(node) == g.LOAD):
            _check_views(load, [s for s in stores if g.operand(s) is base], order)
        _check_sharing(record, base, nodes)
    for node in nodes:
        if g.operation(node) == g.ASSIGN and info(node).spelling != "=":
            total = record.text(*record.site.operand(ast.Name(info(node).name)))
            if not info(total).fact.is_number:
                _check_sharing(record, total, nodes)


def _accesses(base: fx.Node) -> list[fx.Node]:
    accesses = []
    for user in base.users:
        name = g.operation(user)
        if name in (g.LOAD, g.STORE) and base not in g.nodes_in(user.args[1:]):
            accesses.append(user)
        elif name not in _ONLY_LOOK and not name.startswith("new_") and not name.endswith("_like"):
            reason = f"it reads all of `{info(base).spelling}` while it writes to it"
            raise Refusal(reason, info(user).syntax)
    return accesses


def _check_pair(record: Recorder, first: fx.Node, second: fx.Node) -> None:
    if first is second and (is_injective(record, first) or _may_repeat(first)):
        return
    pairs = list(_paired_indices(first, second))
    if any(_disjoint(record, a, b, first, second) for a, b in pairs):
        return
    shared = [axis for axis in info(first).loops if axis in info(second).loops]
    fixed = [record.size(a) for a, b in pairs if _same(record, a, b)]
    if first is not second and (_determine(record, fixed, shared) or _commute(first, second)):
        return
    name = info(g.operand(first)).spelling
    if g.LOAD in (g.operation(first), g.operation(second)):
        load = first if g.operation(first) == g.LOAD else second
        raise Refusal(
            f"{quote(info(load).syntax)} may read what another trip writes", info(load).syntax
        )
    raise Refusal(
        f"several trips may write one element of `{name}`, in an order that matters",
        info(second).syntax,
    )


def is_injective(record: Recorder, store: fx.Node) -> bool:
    """Whether no two trips write the same element."""
    return _determine(record, [record.size(index) for index in g.indices(store)], info(store).loops)


def _may_repeat(store: fx.Node) -> bool:
    """Whether batching copes with two trips that hit one element: it adds, or picks the last."""
    return info(store).spelling in ("=", "+=", "-=")


def _commute(first: fx.Node, second: fx.Node) -> bool:
    if g.LOAD in (g.operation(first), g.operation(second)):
        return False
    symbols = {info(first).spelling, info(second).spelling}
    value = first.args[2]
    same_number = (
        value is second.args[2]
        and not g.axes_of(value)
        and info(g.operand(first, 2)).fact.is_number
    )
    return symbols <= {"+=", "-="} or (symbols == {"="} and same_number)


def _paired_indices(first: fx.Node, second: fx.Node) -> list[tuple[Any, Any]]:
    """The indices that are certain to apply to the same dim."""

    def leading(indices: tuple[Any, ...]) -> list[Any]:
        plain = []
        for index in indices:
            if index is ... or (isinstance(index, fx.Node) and not _takes_one_dim(index)):
                break
            plain += [] if index is None else [index]
        return plain

    a, b = g.indices(first), g.indices(second)
    pairs = list(zip(leading(a), leading(b), strict=False))
    if ... in a and ... in b:
        pairs += zip(leading(a[::-1]), leading(b[::-1]), strict=False)
    return pairs


def _takes_one_dim(index: fx.Node) -> bool:
    fact = info(index).fact
    return fact.is_number or (fact.is_tensor and fact.dtype != "bool")


def _same(record: Recorder, a: Any, b: Any) -> bool:
    return record.size(a) is not None and record.size(a) == record.size(b)


def _determine(record: Recorder, indices: list[Size | None], axes: Any) -> bool:
    """Whether the values of some indices tell which trip of each axis it is."""
    site, pending = record.site, set(axes)
    # A negative index counts from the end, where it could meet a positive one.
    usable = [size for size in indices if size and (site.proves(size) or site.proves(-size - 1))]
    for _ in list(pending):
        for size in usable:
            slopes = _slopes(record, size)
            if slopes is not None and _separable(
                record, {a: s for a, s in slopes.items() if a in pending or a not in axes}
            ):
                pending -= slopes.keys()
    return not pending


def _slopes(record: Recorder, size: Size) -> dict[Axis, Size] | None:
    slopes = {}
    for axis in record.axes:
        if (parts := size.split(axis.symbol)) is None:
            return None
        if any(str(atom).startswith("#") for atom in parts[0].atoms()):
            return None
        if parts[0] != ZERO:
            slopes[axis] = parts[0]
    return slopes


def _separable(record: Recorder, slopes: dict[Axis, Size]) -> bool:
    """Whether `a * i + b * j + ...` gives away its counters, as the digits of a number do."""
    site, reach = record.site, ZERO
    for axis, slope in reversed(slopes.items()):
        stride = slope if site.proves(slope) else -slope
        if not site.proves(stride - reach - 1):
            return False
        reach += stride * (axis.count - 1)
    return True


def _disjoint(record: Recorder, a: Any, b: Any, first: fx.Node, second: fx.Node) -> bool:
    """Whether two indices of one dim never meet, on whichever trips."""
    spans = [_span(record, index) for index in (a, b)]
    if spans[0] is None or spans[1] is None:
        return False
    (low, high), (other_low, other_high) = spans
    site = record.site
    if (high and site.proves(other_low - high - 1)) or (
        other_high and site.proves(low - other_high - 1)
    ):
        return True
    sizes = [record.size(a), record.size(b)]
    slopes = [_slopes(record, size) if size else None for size in sizes]
    if sizes[0] is None or sizes[1] is None or slopes[0] is None or slopes[1] is None:
        return False
    strides = [slope.constant for found in slopes for slope in (found or {}).values()]
    at_start = (sizes[0] - sizes[1]).substitute(lambda atom: ZERO if atom.startswith("#") else None)
    if None in strides or at_start.constant is None:
        return False
    spacing = math.gcd(*(stride or 0 for stride in strides))
    return bool(at_start.constant % spacing if spacing else at_start.constant)


def _span(record: Recorder, index: Any) -> tuple[Size, Size | None] | None:
    """The least and greatest place that an index reaches, if it never counts from the end."""
    site = record.site
    if isinstance(index, slice):
        low = ZERO if index.start is None else record.size(index.start)
        stop = record.size(index.stop)
        high = stop - 1 if stop and site.proves(stop) else None
    else:
        low = high = record.size(index)
    low, high = (
        low and extreme(record, low, largest=False),
        high and extreme(record, high, largest=True),
    )
    return (low, high) if low and site.proves(low) else None


def extreme(record: Recorder, size: Size, largest: bool) -> Size | None:
    """The largest or smallest that a size gets over all trips, if it is linear in the counters."""
    slopes = _slopes(record, size)
    for axis, slope in (slopes or {}).items():
        rises = record.site.proves(slope)
        if not rises and not record.site.proves(-slope):
            return None
        size += slope * ((axis.count - 1 if rises == largest else ZERO) - Size.of(axis.symbol))
    return None if slopes is None else size


def _check_views(load: fx.Node, stores: list[fx.Node], order: dict[fx.Node, int]) -> None:
    """A view of a written tensor would change with it, but its batched form may be a copy."""
    views = [load]
    for view in views:
        for user in view.users:
            if any(order[load] < order[store] < order[user] for store in stores):
                reason = f"{quote(info(load).syntax)} is kept while `{info(g.operand(load)).spelling}` is written"
                raise Refusal(reason, info(load).syntax)
            fact = info(user).fact
            if (
                not fact.fresh
                and not fact.is_number
                and g.operation(user) not in (g.STORE, g.ASSIGN)
            ):
                views.append(user)


def _check_sharing(record: Recorder, written: fx.Node, nodes: list[fx.Node]) -> None:
    site = record.site

    def private(node: fx.Node) -> bool:
        return is_private(site.facts, site.operands[info(node).spelling].syntax, site.statement)

    if private(written):
        return
    for node in nodes:
        is_operand = node.target == "operand" and node.op == "placeholder" and node is not written
        read = any(g.operation(user) not in _ONLY_LOOK for user in node.users)
        if is_operand and read and _may_hold_storage(record, node, written) and not private(node):
            a, b = info(written).spelling, info(node).spelling
            raise Refusal(f"`{a}` is written, and may share memory with `{b}`", info(node).syntax)


def _may_hold_storage(record: Recorder, node: fx.Node, written: fx.Node) -> bool:
    fact, target = info(node).fact, info(written).fact
    if fact.is_number or not (fact.kind & fact.kind.SHAPED or fact.layer):
        return False
    # Views keep the dtype, so integers are no part of a floating tensor.
    integers = record.site.operands[info(node).spelling].integers or fact.dtype in ("int64", "bool")
    return not (target.is_floating and integers)
