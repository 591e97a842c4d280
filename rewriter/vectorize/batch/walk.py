"""Batches a traced graph's effects in order, with the rule for each operator."""

from __future__ import annotations

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import (
    across,
    dims,
    elementwise,
    loads,
    mapped,
    numbers,
    ownership,
    products,
    stores,
)
from rewriter.vectorize.batch.batcher import Batcher, BatchRule, unchanged
from rewriter.vectorize.batch.code import Code, is_effect
from rewriter.vectorize.batch.places import Places
from rewriter.vectorize.batch.reasons import cannot_broadcast
from rewriter.vectorize.demands import Demand, reaches_later_code
from rewriter.vectorize.graph import Axis, info, shown
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.trace.recorder import Recorder

_TENSOR_RULES: dict[str, BatchRule] = {**elementwise.RULES, **dims.RULES, **products.RULES}


def batch(record: Recorder, demands: dict[fx.Node, Demand]) -> Code:
    code = Code(record.site)
    places, observed = Places(record, code), reaches_later_code(record)
    batcher = Batcher(
        record, code, places, demands, observed, _order(record), _rule_for, mapped.fallback
    )
    nodes: list[fx.Node] = list(record.graph.nodes)
    for node in nodes:  # So that `places` has a variable on each device from the start.
        if node.op == "placeholder" and not batcher.is_placeless(node):
            batcher.value(node)
    handed_out: set[fx.Node] = set()
    for position, node in enumerate(nodes):
        with batcher.at(node):
            if g.operation(node) == g.STORE:
                _read_before(batcher, node, nodes[:position], set(nodes[position + 1 :]))
                stores.store(batcher, node)
            elif g.operation(node) == g.ASSIGN:
                value = ownership.result(batcher, node, handed_out)
                code.assign(info(node).name, info(node).spelling, value)
    return code


def _read_before(
    batcher: Batcher, store: fx.Node, earlier: list[fx.Node], later: set[fx.Node]
) -> None:
    """Work out now what was read from a tensor before this store and is used after it."""
    tests = {test.node for node in later for test in (*info(node).path, *info(node).tests)}
    for node in earlier:
        wanted = node in batcher.demands and (node in tests or later & node.users.keys())
        if not wanted or is_effect(node) or not _is_read_from(node, g.operand(store)):
            continue
        is_temporary = node not in tests and not info(node).name
        if g.varying(info(node).path) or (is_temporary and g.varying(info(store).path)):
            raise Refusal(f"{shown(node)} is read under a condition, and then overwritten")
        batcher.value(node)
        batcher.pinned.add(node)


def _is_read_from(node: fx.Node, tensor: fx.Node) -> bool:
    return any(g.operation(n) == g.LOAD and g.operand(n) is tensor for n in g.upstream(node))


def _rule_for(batcher: Batcher, node: fx.Node) -> BatchRule:
    name = g.operation(node)
    if name in across.RULES:
        return across.RULES[name]
    if not info(node).axes:
        return unchanged
    if name == g.LOAD:
        return loads.load
    rules = numbers.RULES if batcher.fact(node).is_number and name != g.SELECT else _TENSOR_RULES
    if name not in rules:
        raise cannot_broadcast(node)
    return rules[name]


def _order(record: Recorder) -> list[Axis]:
    """The order of the axes in the first store, which spares that store a transpose."""
    written = record.nodes(g.STORE)
    indices = g.indices(written[0]) if written else ()
    indexed = [axis for index in indices for axis in record.axes if axis in g.axes_of(index)]
    return list(dict.fromkeys([*indexed, *record.axes]))
