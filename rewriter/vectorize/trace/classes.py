"""Loops over classes. `x[labels == c]` for all `c` is one pass that adds each row to its class."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind, Shape
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.render import render
from rewriter.vectorize.trace.references import Reference

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator


def reduced(
    tracer: Evaluator, name: str, values: list[Any], keywords: dict[str, Any]
) -> fx.Node | None:
    """The `sum` or `any` of such a mask, or the `mean(0)` of what it picks. None for other code."""
    record = tracer.record
    part, *dims = [*values, *keywords.values()] or [None]
    picks = isinstance(part, Reference) and len(part.indices) == 1 and not info(part.base).axes
    found = _comparison(tracer, part.indices[0] if picks else part)
    if found is None:
        return None
    labels, counter = found
    over_rows = [record.fact(dim).constant for dim in dims] == [0] and keywords.keys() <= {"dim"}
    if not (name == "mean" and over_rows if picks else name in ("sum", "any") and not dims):
        return None
    around = record.loops, record.path
    record.loops, record.path = (), ()  # These hold for all classes, and cannot fail.
    if (
        picks
        and around[1]
        and record.fact(labels).shape.size(0) != record.fact(part.base).shape.size(0)
    ):
        lengths = (
            f"{tracer.site.spell('builtins.len')}({render(node)})" for node in (labels, part.base)
        )
        tracer.site.assume(" == ".join(lengths), record.syntax)  # The loop may never have tried.
    table = (
        _means(tracer, part.base, labels, counter) if picks else _counts(tracer, labels, counter)
    )
    record.loops, record.path = around
    entry: fx.Node = tracer.references.resolve(tracer.references.subscript(table, (counter,)))
    return record.operator("gt", entry, 0) if name == "any" else entry


def _comparison(tracer: Evaluator, mask: Any) -> tuple[fx.Node, fx.Node] | None:
    """The two sides of `labels == c`, where `c` counts up from 0."""
    if not isinstance(mask, fx.Node) or g.operation(mask) != "eq" or len(info(mask).axes) != 1:
        return None
    (axis,) = info(mask).axes
    labels, counter = sorted(g.nodes_in(mask.args), key=lambda node: bool(info(node).axes))
    is_fixed = (
        tracer.record.fact(labels).is_tensor and not info(labels).axes and not info(labels).path
    )
    return (labels, counter) if is_fixed and info(counter).size == Size.of(axis.symbol) else None


def _rows(tracer: Evaluator, labels: fx.Node, counter: fx.Node) -> tuple[fx.Node, fx.Node]:
    """Each label as a row of a table, and the table's length. Other labels go to a spare row."""
    record, (axis,) = tracer.record, info(counter).axes
    if not tracer.site.proves(axis.count, running=False):
        tracer.site.needs_trips.add(axis)
    if (labels, axis) not in tracer.class_rows:
        count = record.integer(axis.count)
        flat = labels if record.fact(labels).shape.rank == 1 else record.method("flatten", labels)
        ids = record.method("long", flat)
        known = record.operator(
            "bitwise_and", record.operator("ge", ids, 0), record.operator("lt", ids, count)
        )
        if record.fact(labels).dtype != "int64":
            known = record.operator("bitwise_and", known, record.operator("eq", ids, flat))
        rows = record.function("where", known, ids, count)
        for node, wish in ((ids, "ids"), (known, "known"), (rows, "rows")):
            info(node).hint = wish
        info(rows).name = tracer.site.new_name("rows", "class_rows")
        tracer.class_rows[labels, axis] = rows
    return tracer.class_rows[labels, axis], record.integer(axis.count + 1)


def _counts(tracer: Evaluator, labels: fx.Node, counter: fx.Node) -> fx.Node:
    record = tracer.record
    rows, length = _rows(tracer, labels, counter)
    fact = Fact(
        Kind.TENSOR,
        Shape((record.fact(length).value or Size(),)),
        "int64",
        record.fact(rows).device,
    )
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
    table = replace(
        source,
        shape=own.with_dims([record.fact(length).value or Size(), *own.dims[1:]]),
        fresh=True,
    )

    def step(style: Style, spelling: str, *arguments: Any, fact: Fact = table) -> fx.Node:
        return record.add(spelling.rpartition(".")[2], style, spelling, fact, arguments)

    device, dtype = tracer.attribute(data, "device"), tracer.attribute(data, "dtype")
    # Rows are added one by one, which half precision would not survive.
    single = record.text(site.spell("torch.float32"), Fact(Kind.DTYPE, dtype="float32"), "literal")
    wide = step(
        Style.FUNCTION, site.spell("torch.promote_types"), dtype, single, fact=Fact(Kind.DTYPE)
    )
    terms = step(Style.METHOD, "to", data, wide)
    here = step(Style.METHOD, "to", rows, device)
    trailing = record.add(
        "getitem",
        Style.SUBSCRIPT,
        "",
        Fact(Kind.LIST),
        [step(Style.ATTRIBUTE, "shape", data, fact=Fact(Kind.LIST)), (slice(1, None),)],
    )
    blank = step(
        Style.METHOD,
        "new_zeros",
        terms,
        record.add("add", Style.OPERATOR, "+", Fact(Kind.LIST), [(length,), trailing]),
    )
    sums = step(Style.METHOD, "index_add", blank, 0, here, terms)
    sizes = step(Style.METHOD, "to", _counts(tracer, labels, counter), device)
    # With the classes last, the counts broadcast at any rank.
    shares = record.add(
        "div", Style.OPERATOR, "/", table, [step(Style.METHOD, "movedim", sums, 0, -1), sizes]
    )
    means = step(Style.METHOD, "to", step(Style.METHOD, "movedim", shares, -1, 0), dtype)
    for node, wish in ((terms, "terms"), (sums, "sums"), (means, "means")):
        info(node).name = site.new_name(wish)
    return means
