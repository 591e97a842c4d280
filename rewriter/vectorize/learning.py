"""The ranks and dtypes without which a loop's body would raise."""

from __future__ import annotations

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Fact
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import info
from rewriter.vectorize.site import Retrace
from rewriter.vectorize.trace.recorder import Recorder

_NEED_FLOATS = {"log_softmax", "mean", "softmax"}


def learn_from_body(record: Recorder) -> None:
    """Raises `Retrace` if that says something new of an operand."""

    def known() -> list[Fact]:
        return [record.symbols.settled(found.declared) for found in record.site.operands.values()]

    before = known()
    for node in record.graph.nodes:
        if node.op != "placeholder" and not info(node).path:
            _learn_ranks(record, node)
            _learn_dtype(record, node)
    if before != known():
        raise Retrace


def _learn_ranks(record: Recorder, node: fx.Node) -> None:
    name, symbols = g.operation(node), record.symbols
    shapes = [record.fact(argument).shape for argument in node.args]
    if ranks := families.PRODUCTS.get(name):
        for shape, rank in zip(shapes, ranks, strict=False):
            symbols.learn_rank(shape, rank)
    elif name == "permute" and len(node.args) > 2:
        symbols.learn_rank(shapes[0], len(node.args) - 1)
    elif name in ("matmul", "linalg.cross") and record.fact(node.args[-1]).is_tensor:
        for shape in shapes:
            symbols.learn_rank(shape, 1, exact=False)
    elif name == g.LAYER and info(node).fact.fresh:  # The layers that work on the last dim.
        symbols.learn_rank(shapes[1], 1, exact=False)
    elif name in (g.LOAD, g.STORE):
        used = [i for i in g.indices(node) if isinstance(i, slice) or record.fact(i).within(WHOLE)]
        symbols.learn_rank(shapes[0], len(used), exact=False)
    if name == g.STORE:
        _learn_from_store(record, node)


def _learn_from_store(record: Recorder, store: fx.Node) -> None:
    """A value can outrank its target only by leading sizes of 1, and `squeeze()` leaves none."""
    value, rank = g.operand(store, 2), record.fact(store).shape.rank
    if g.operation(value) == g.LOAD and record.fact(g.operand(value)).squeezed:
        first, *others = g.indices(value)
        if first == slice(None) and others and len(record.fact(value).shape.dims) == rank:
            record.symbols.learn_rank(record.fact(value).shape, rank)


def _learn_dtype(record: Recorder, node: fx.Node) -> None:
    if g.operation(node) in _NEED_FLOATS and "dtype" not in node.kwargs:
        dtype = record.fact(node.args[0]).dtype
        if dtype[1:].isdigit():  # A symbol, and not a name.
            record.symbols.floating.add(dtype)
