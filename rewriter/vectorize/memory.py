"""Which values would outgrow the loop's inputs if they were held for all trips at once."""

from __future__ import annotations

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.demands import ELEMENTWISE, KEEP_SHAPE
from rewriter.vectorize.graph import info
from rewriter.vectorize.trace.recorder import Recorder


def grows(record: Recorder, node: fx.Node) -> bool:
    """Whether a value pairs each item of one operand with each of another."""
    name, axes = g.operation(node), info(node).axes
    if not axes or name in (g.LOAD, g.COUNTER, g.SUM_OVER) or not _keeps_size(record, node):
        return False
    # A mask over the positions of a dim is no larger than the tensor that has the dim.
    sources = [source for source in node.all_input_nodes if g.operation(source) != "arange"]
    if name in ("outer", "ger") or any(grows(record, source) for source in sources):
        return True
    whole = [_rank(record, source) for source in sources if info(source).axes == axes]
    partial = [_rank(record, source) for source in sources if info(source).axes != axes]
    # An operand with all the axes sets the size, unless another one brings more dims.
    return not whole or any(rank > max(0 if r == _ANY else r for r in whole) for rank in partial)


_ANY = 99


def _rank(record: Recorder, node: fx.Node) -> int:
    fact = record.fact(node)
    if fact.is_number or fact.numeric or not fact.kind & fact.kind.SHAPED:
        return 0
    return _ANY if fact.shape.rank is None else fact.shape.rank


def _keeps_size(record: Recorder, node: fx.Node) -> bool:
    name = g.operation(node)
    is_arithmetic = record.fact(node).is_number and name != "item"
    return name in ELEMENTWISE or name in KEEP_SHAPE or name in ("outer", "ger") or is_arithmetic


def shrinks_growth(record: Recorder, node: fx.Node) -> bool:
    """Whether a node reduces such a value, so that the result does not justify the memory."""
    name = g.operation(node)
    if name in ("cosine_similarity", "pairwise_distance", "dot") or name.endswith("_loss"):
        return (
            len(
                {
                    info(source).axes
                    for source in node.all_input_nodes
                    if record.fact(source).is_tensor
                }
            )
            > 1
        )
    if name == g.HELPER:
        return any(shrinks_growth(record, part) for part in info(node).body)
    if _keeps_size(record, node) or name in (g.STORE, g.STACK_OVER):
        return False
    return any(grows(record, s) and _rank(record, s) > 0 for s in node.all_input_nodes) and _rank(
        record, node
    ) < max(_rank(record, s) + (_rank(record, s) == _ANY) for s in node.all_input_nodes)
