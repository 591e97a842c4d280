"""Shows that a nest's trips are independent, so that each statement can run for all at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.sizes import ZERO, Size
from rewriter.analysis.facts.storage import is_private
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Axis, info, shown
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.screen import QUERIES
from rewriter.vectorize.site import Operand
from rewriter.vectorize.trace.recorder import Recorder

_ONLY_LOOK = {*QUERIES, "device", "dtype", "python.len"}


def check(record: Recorder) -> None:
    """Raises `Refusal` where one trip may see, or undo, what another does."""
    for base in dict.fromkeys(map(g.operand, record.nodes(g.STORE))):
        _require_only_subscripts(base)
        accesses = [node for node in record.nodes(g.LOAD, g.STORE) if g.operand(node) is base]
        stores = [node for node in accesses if g.operation(node) == g.STORE]
        for first, second in combinations_with_replacement(accesses, 2):
            if first in stores or second in stores:
                _check_pair(record, first, second)
        for load in (node for node in accesses if node not in stores):
            _check_views(load, stores)
        _check_sharing(record, record.site.operands[info(base).spelling])
    for assignment in map(info, record.nodes(g.ASSIGN)):
        total = record.site.operands[assignment.name] if assignment.spelling != "=" else None
        if total and total.kind not in Kind.NUMBER:
            _check_sharing(record, total)


def _require_only_subscripts(base: fx.Node) -> None:
    for user in base.users:
        name = g.operation(user)
        is_access = name in (g.LOAD, g.STORE) and base not in g.nodes_in(user.args[1:])
        if not is_access and _reads_elements(user):
            raise Refusal(
                f"it reads all of `{info(base).spelling}` while it writes to it", info(user).syntax
            )


def _reads_elements(user: fx.Node) -> bool:
    name = g.operation(user)
    return name not in _ONLY_LOOK and not name.startswith("new_") and not name.endswith("_like")


def _check_pair(record: Recorder, first: fx.Node, second: fx.Node) -> None:
    if first is second:
        # Where two trips hit one element, batching can add up, or pick the last.
        independent = info(first).spelling in ("=", "+=", "-=") or is_injective(record, first)
    else:
        independent = _commute(first, second) or _meet_only_within_a_trip(record, first, second)
    if independent:
        return
    for node in (first, second):
        if g.operation(node) == g.LOAD:
            raise Refusal(f"{shown(node)} may read what another trip writes", info(node).syntax)
    name = info(g.operand(first)).spelling
    reason = f"several trips may write one element of `{name}`, in an order that matters"
    raise Refusal(reason, info(second).syntax)


def _meet_only_within_a_trip(record: Recorder, first: fx.Node, second: fx.Node) -> bool:
    pairs = _paired_indices(first, second)
    shared = [axis for axis in info(first).loops if axis in info(second).loops]
    equal = [record.size(a) for a, b in pairs if record.size(a) == record.size(b)]
    if any(_disjoint(record, a, b) for a, b in pairs) or _determine(record, equal, shared):
        return True
    return _mirror(record, first, second)


def _mirror(record: Recorder, first: fx.Node, second: fx.Node) -> bool:
    """Whether they are `x[i, j]` and `x[j, i]` over a triangle, which meet only on its edge."""
    sizes = [(record.size(a), record.size(b)) for a, b in _paired_indices(first, second)]
    differing = [(a, b) for a, b in sizes if a and b and a != b]
    if len(differing) != 2 or differing[0] != differing[1][::-1]:
        return False
    (row, column), loops = differing[0], info(first).loops
    indices = [row, column, *(a for a, b in sizes if a == b)]
    if loops != info(second).loops or not _determine(record, indices, loops):
        return False
    tests = set(info(first).path) & set(info(second).path)
    margins = filter(None, (_margin(record, test) for test in tests))
    proves = record.site.proves
    ordered = any(proves(column - row - m) or proves(row - column - m) for m in margins)
    return ordered and proves(row) and proves(column)


def _margin(record: Recorder, test: g.Test) -> Size | None:
    """A size that is not negative wherever a comparison of two sizes comes out as the test says."""
    name = g.operation(test.node)
    sides = record.sizes(g.nodes_in(test.node.args)) if name in ("ge", "gt", "le", "lt") else None
    if not sides:
        return None
    larger, smaller = sides if name.startswith("g") else sides[::-1]
    margin = larger - smaller - int(name.endswith("t"))
    return margin if test.holds else -margin - 1


def is_injective(record: Recorder, store: fx.Node) -> bool:
    """Whether no two trips write the same element."""
    return _determine(record, [record.size(index) for index in g.indices(store)], info(store).loops)


def _commute(first: fx.Node, second: fx.Node) -> bool:
    """Whether two stores both add, or both write the same number."""
    if g.LOAD in (g.operation(first), g.operation(second)):
        return False
    symbols, value = {info(first).spelling, info(second).spelling}, g.operand(first, 2)
    same_number = value is second.args[2] and info(value).fact.is_number and not info(value).axes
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


def _determine(record: Recorder, indices: list[Size | None], axes: Sequence[Axis]) -> bool:
    """Whether the values of some indices tell which trip of each axis it is."""
    site, known = record.site, set[Axis]()
    # A negative index counts from the end, where it could meet a positive one.
    usable = [size for size in indices if size and (site.proves(size) or site.proves(-size - 1))]
    for size in usable * len(axes):  # An axis that one index settles can help with another.
        slopes = {a: s for a, s in (_slopes(record, size) or {}).items() if a not in known}
        if _separable(record, slopes):
            known.update(axis for axis in slopes if axis in axes)
    return known.issuperset(axes)


def _slopes(record: Recorder, size: Size) -> dict[Axis, Size] | None:
    """How much a size grows with each axis that it follows. None unless it is linear in them."""
    slopes = {}
    for axis in record.axes:
        parts = size.split(axis.symbol)
        if parts is None or g.varies(parts[0]):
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


def _disjoint(record: Recorder, a: Any, b: Any) -> bool:
    """Whether two indices of one dim never meet, on whichever trips."""
    (low, high), (other_low, other_high) = _span(record, a), _span(record, b)
    if low is None or other_low is None:
        return False
    gaps = (start - end - 1 for start, end in ((other_low, high), (low, other_high)) if end)
    return any(map(record.site.proves, gaps)) or _interleave(record, record.size(a), record.size(b))


def _interleave(record: Recorder, a: Size | None, b: Size | None) -> bool:
    """Whether two indices always differ in their remainder, as `2 * i` and `2 * j + 1` do."""
    if a is None or b is None:
        return False
    strides = [s.constant for size in (a, b) for s in (_slopes(record, size) or {}).values()]
    gap = (a - b).substitute(lambda atom: ZERO if g.varies(Size.of(atom)) else None).constant
    if None in strides or gap is None:
        return False
    spacing = math.gcd(*filter(None, strides))
    return bool(gap % spacing if spacing else gap)


def _span(record: Recorder, index: Any) -> tuple[Size | None, Size | None]:
    """The least and greatest place that an index reaches. The least is None if it may wrap."""
    if isinstance(index, slice):
        low = ZERO if index.start is None else record.size(index.start)
        stop = record.size(index.stop)
        high = stop - 1 if stop and record.site.proves(stop) else None
    else:
        low = high = record.size(index)
    low = low and extreme(record, low, largest=False)
    if low is None or not record.site.proves(low):
        return None, None
    return low, high and extreme(record, high, largest=True)


def extreme(record: Recorder, size: Size, largest: bool) -> Size | None:
    """The largest or smallest that a size gets over all trips, if it is linear in the counters."""
    slopes = _slopes(record, size)
    for axis, slope in (slopes or {}).items():
        rises = record.site.proves(slope)
        if not rises and not record.site.proves(-slope):
            return None
        size += slope * ((axis.count - 1 if rises == largest else ZERO) - Size.of(axis.symbol))
    return None if slopes is None else size


def _check_views(load: fx.Node, stores: list[fx.Node]) -> None:
    """A view of a written tensor would change with it, but its batched form may be a copy."""
    order = {node: position for position, node in enumerate(load.graph.nodes)}
    views = [load]
    for view in views:
        for user in view.users:
            if any(order[load] < order[store] < order[user] for store in stores):
                name = info(g.operand(load)).spelling
                raise Refusal(f"{shown(load)} is kept while `{name}` is written", info(load).syntax)
            copies = info(user).fact.fresh or info(user).fact.is_number
            if not copies and g.operation(user) not in (g.STORE, g.ASSIGN):
                views.append(user)


def _check_sharing(record: Recorder, written: Operand) -> None:
    site = record.site
    if is_private(site.facts, written.syntax, site.statement):
        return
    for node in record.graph.nodes:
        other = record.operand(node)
        if other is None or other is written or not any(map(_reads_elements, node.users)):
            continue
        if _may_share(record, written, other) and not is_private(
            site.facts, other.syntax, site.statement
        ):
            reason = f"`{written.text}` is written, and may share memory with `{other.text}`"
            raise Refusal(reason, info(node).syntax)


def _may_share(record: Recorder, written: Operand, other: Operand) -> bool:
    # Views keep the dtype, so integers are no part of a floating tensor.
    integers = other.integers or other.declared.dtype in ("int64", "bool")
    apart = integers and record.symbols.settled(written.declared).is_floating
    return bool(other.kind & Kind.SHAPED or other.declared.layer) and not apart
