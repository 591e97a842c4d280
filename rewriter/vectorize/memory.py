"""Which values would outgrow the loop's inputs if they were held for all trips at once."""

from __future__ import annotations

import math
from itertools import zip_longest

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.sizes import ONE
from rewriter.vectorize import graph as g
from rewriter.vectorize.demands import ELEMENTWISE, KEEP_SHAPE
from rewriter.vectorize.graph import info
from rewriter.vectorize.trace.recorder import Recorder

_OUTER = ("outer", "ger")


def grows(record: Recorder, node: fx.Node) -> bool:
    """Whether a value pairs each item of one operand with each of another."""
    name, axes = g.operation(node), info(node).axes
    if not axes or not _keeps_size(record, node):
        return False
    # A mask over the positions of a dim is no larger than the tensor that has the dim.
    sources = [source for source in node.all_input_nodes if g.operation(source) != "arange"]
    if name in _OUTER or any(grows(record, source) for source in sources):
        return True
    whole = [source for source in sources if info(source).axes == axes]
    # An operand with all the axes sets the size, unless another one brings more dims.
    return not any(all(_holds(record, big, small, node) for small in sources) for big in whole)


def _holds(record: Recorder, big: fx.Node, small: fx.Node, result: fx.Node) -> bool:
    ours, theirs = record.fact(big).shape, record.fact(small).shape
    if ours.rank is not None and theirs.rank is not None:
        pairs = zip_longest(reversed(ours.dims), reversed(theirs.dims), fillvalue=ONE)
        return _rank(record, small) == 0 or all(own != ONE or other == ONE for own, other in pairs)
    fewer = min(_rank(record, small), _rank(record, result)) <= len(ours.dims)
    return info(big).axes == info(small).axes or ours == theirs or fewer


def _rank(record: Recorder, node: fx.Node) -> float:
    fact = record.fact(node)
    if fact.is_number or fact.numeric or not fact.kind & Kind.SHAPED:
        return 0
    return math.inf if fact.shape.rank is None else fact.shape.rank


def _keeps_size(record: Recorder, node: fx.Node) -> bool:
    name = g.operation(node)
    if name in (g.COUNTER, g.LOAD, g.SUM_OVER):
        return False
    return name in ELEMENTWISE | KEEP_SHAPE or name in _OUTER or record.fact(node).is_number


def is_too_large_to_sum(record: Recorder, term: fx.Node) -> bool:
    """A loop holds one term at a time, so all of them together must be no larger than an input."""
    return grows(record, term) or (
        _rank(record, term) > 0 and not _is_as_large_as_input(record, term)
    )


def _is_as_large_as_input(record: Recorder, node: fx.Node) -> bool:
    if g.operation(node) in (g.LOAD, g.SUM_OVER, g.LAYER, "sum", "mean"):
        return bool(info(node).axes)
    return _keeps_size(record, node) and any(
        _is_as_large_as_input(record, s) for s in node.all_input_nodes
    )


def shrinks_growth(record: Recorder, node: fx.Node) -> bool:
    """Whether a node reduces such a value, so that the result does not justify the memory."""
    name = g.operation(node)
    if name in ("cosine_similarity", "pairwise_distance", "dot") or name.endswith("_loss"):
        return _pairs(node) or any(map(_pairs, node.all_input_nodes))
    if name == g.HELPER:
        return any(shrinks_growth(record, part) for part in info(node).body)
    grown = [
        source for source in node.all_input_nodes if grows(record, source) and _rank(record, source)
    ]
    return name in families.REDUCTIONS and bool(grown)


def _pairs(node: fx.Node) -> bool:
    """Whether a node has more axes than any one of its operands, and is not just a read."""
    axes = info(node).axes
    is_computed = len(axes) > 1 and g.operation(node) not in (g.COUNTER, g.LOAD)
    return is_computed and all(info(source).axes != axes for source in node.all_input_nodes)
