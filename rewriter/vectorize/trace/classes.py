"""Loops over classes. `x[labels == c]` for all `c` is one pass that adds each row to its class."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind, Shape
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.render import render
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.reductions import Reduction
from rewriter.vectorize.trace.references import Reference

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator


def reduced(tracer: Evaluator, reduction: Reduction) -> fx.Node | None:
    """The `sum` or `any` of such a mask, or the `mean(0)` of what it picks. None for other code."""
    if reduction.name == "mean" and reduction.over_rows:
        return _mean(tracer, reduction.operand)
    if reduction.name not in ("sum", "any") or not reduction.whole:
        return None
    count = _count(tracer, reduction.operand)
    if count is not None and reduction.name == "any":
        return tracer.record.operator("gt", count, 0)
    return count


def _count(tracer: Evaluator, mask: Any) -> fx.Node | None:
    found = _comparison(tracer.record, mask)
    if found is None:
        return None
    labels, counter = found
    with _before_the_loop(tracer.record):
        counts = _counts(tracer, labels, counter)
    return tracer.references.load(counts, counter)


def _mean(tracer: Evaluator, picked: Any) -> fx.Node | None:
    record = tracer.record
    if not isinstance(picked, Reference) or len(picked.indices) != 1 or info(picked.base).axes:
        return None
    found = _comparison(record, picked.indices[0])
    if found is None:
        return None
    labels, counter = found
    if record.path:  # The loop may never have tried the mask on the data.
        _require_same_length(record, labels, picked.base)
    with _before_the_loop(record):
        means = _means(tracer, picked.base, labels, counter)
    return tracer.references.load(means, counter)


@contextmanager
def _before_the_loop(record: Recorder) -> Iterator[None]:
    """For tables, which hold for all classes and cannot fail. Options still apply to them."""
    with record.nested():
        record.loops = ()
        record.path = tuple(test for test in record.path if not info(test.node).axes)
        yield


def _require_same_length(record: Recorder, first: fx.Node, second: fx.Node) -> None:
    if record.fact(first).shape.size(0) != record.fact(second).shape.size(0):
        length = record.site.spell("builtins.len")
        condition = f"{length}({render(first)}) == {length}({render(second)})"
        record.site.assume(condition, record.syntax)


def _comparison(record: Recorder, mask: Any) -> tuple[fx.Node, fx.Node] | None:
    """The two sides of `labels == c`, where `c` counts up from 0."""
    if not isinstance(mask, fx.Node) or g.operation(mask) != "eq" or len(info(mask).axes) != 1:
        return None
    (axis,) = info(mask).axes
    labels, counter = sorted(g.nodes_in(mask.args), key=lambda node: bool(info(node).axes))
    is_fixed = record.fact(labels).is_tensor and not info(labels).axes and not info(labels).path
    return (labels, counter) if is_fixed and info(counter).size == Size.of(axis.symbol) else None


def _rows(tracer: Evaluator, labels: fx.Node, counter: fx.Node) -> tuple[fx.Node, fx.Node]:
    """Each label as a row of a table, and the table's length. Other labels go to a spare row."""
    record, (axis,) = tracer.record, info(counter).axes
    if not tracer.site.proves(axis.count, running=False):
        tracer.site.needs_trips.add(axis)
    key = labels, axis, record.path
    if key not in tracer.class_rows:
        tracer.class_rows[key] = _new_rows(record, labels, record.integer(axis.count))
    return tracer.class_rows[key], record.integer(axis.count + 1)


def _new_rows(record: Recorder, labels: fx.Node, count: fx.Node) -> fx.Node:
    flat = labels if record.fact(labels).shape.rank == 1 else record.method("flatten", labels)
    ids = record.method("long", flat)
    bounds = record.operator("ge", ids, 0), record.operator("lt", ids, count)
    known = record.operator("bitwise_and", *bounds)
    if record.fact(labels).dtype != "int64":  # A label of 1.5 is in no class.
        known = record.operator("bitwise_and", known, record.operator("eq", ids, flat))
    rows = record.function("where", known, ids, count)
    info(ids).hint, info(known).hint, info(rows).hint = "ids", "known", "rows"
    info(rows).name = record.site.new_name("rows", "class_rows")
    return rows


def _counts(tracer: Evaluator, labels: fx.Node, counter: fx.Node) -> fx.Node:
    record = tracer.record
    rows, length = _rows(tracer, labels, counter)
    shape = Shape((record.fact(length).value or Size(),))
    fact = Fact(Kind.TENSOR, shape, "int64", record.fact(rows).device)
    counts = record.add("bincount", Style.METHOD, "bincount", fact, [rows], {"minlength": length})
    info(counts).hint = "sizes"
    return counts


def _means(tracer: Evaluator, data: fx.Node, labels: fx.Node, counter: fx.Node) -> fx.Node:
    record, site = tracer.record, tracer.site
    if record.fact(labels).shape.rank != 1:
        site.insist_on_rank(info(labels).spelling, 1, record.syntax)
    rows, length = _rows(tracer, labels, counter)
    source = record.fact(data)
    own = source.shape.opened(1)
    shape = own.with_dims([record.fact(length).value or Size(), *own.dims[1:]])
    table = replace(source, shape=shape, fresh=True)

    def method(name: str, *arguments: Any) -> fx.Node:
        # No step varies, so only the last one's fact is used, and all can share it.
        return record.add(name, Style.METHOD, name, table, arguments)

    device, dtype = tracer.attribute(data, "device"), tracer.attribute(data, "dtype")
    # Rows are added one by one, which half precision would not survive.
    terms = method("to", data, _at_least_single(record, dtype))
    here = method("to", rows, device)
    blank = method("new_zeros", terms, _with_length(record, data, length))
    sums = method("index_add", blank, 0, here, terms)
    sizes = method("to", _counts(tracer, labels, counter), device)
    # With the classes last, the counts broadcast at any rank.
    shares = record.add("div", Style.OPERATOR, "/", table, [method("movedim", sums, 0, -1), sizes])
    means = method("to", method("movedim", shares, -1, 0), dtype)
    for node, wish in ((terms, "terms"), (sums, "sums"), (means, "means")):
        info(node).name = site.new_name(wish)
    return means


def _at_least_single(record: Recorder, dtype: fx.Node) -> fx.Node:
    dtypes, spelling = [dtype, record.dtype("float32")], record.site.spell("torch.promote_types")
    return record.add("promote_types", Style.FUNCTION, spelling, Fact(Kind.DTYPE), dtypes)


def _with_length(record: Recorder, data: fx.Node, length: fx.Node) -> fx.Node:
    """`(length,) + data.shape[1:]`"""
    fact = Fact(Kind.LIST)
    shape = record.add("shape", Style.ATTRIBUTE, "shape", fact, [data])
    trailing = record.add("getitem", Style.SUBSCRIPT, "", fact, [shape, (slice(1, None),)])
    return record.add("add", Style.OPERATOR, "+", fact, [(length,), trailing])
