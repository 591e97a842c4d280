"""Writes one trip's arithmetic as a local function, for `torch.vmap`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.code import Code, last_name
from rewriter.vectorize.batch.mappable import is_held_number
from rewriter.vectorize.batch.promotion import number_dtype
from rewriter.vectorize.emit import function_body
from rewriter.vectorize.graph import Info, Style, info, shown
from rewriter.vectorize.refusal import NeedsFacts, Refusal


def definition(batcher: Batcher, root: fx.Node, inputs: list[fx.Node]) -> fx.Node:
    """A function that computes one trip's `root` from its `inputs`."""
    site, details = batcher.site, info(root)
    if details.style == Style.FUNCTION and list(root.args) == inputs and not root.kwargs:
        return batcher.code.text(details.spelling)
    inner, names = Code(site), _parameters(batcher, inputs)
    made = {node: inner.text(name) for node, name in zip(inputs, names, strict=True)}

    def copy(node: fx.Node) -> fx.Node:
        if node in made:
            return made[node]
        if info(node).over:
            raise Refusal(f"{shown(node)} is needed inside a mapped function")
        arguments = _cast_numbers(batcher, inner, node, fx.node.map_arg(node.args, copy))
        inner.syntax = info(node).syntax
        made[node] = inner.like(node, arguments, fx.node.map_arg(node.kwargs, copy))
        if node is not root and made[node].op != "placeholder":
            item_name = info(node).hint if g.operation(node) == g.LOAD else ""
            info(made[node]).name = info(node).name or item_name
        return made[node]

    lines = (", ".join(names), *function_body(site, inner, copy(root), names))
    function = Info(Style.DEFINITION, lines=lines, syntax=details.syntax, path=batcher.code.path)
    function.hint = f"one_{details.name or 'item'}"
    return g.add(batcher.code.graph, "function", function)


def _cast_numbers(batcher: Batcher, inner: Code, node: fx.Node, copies: Sequence[Any]) -> list[Any]:
    """An operator's arguments, where a number held as a tensor still gives way as a number did."""
    arguments = list(copies)
    if not batcher.fact(node).is_tensor:
        return arguments
    for position, source in enumerate(node.args):
        if not isinstance(source, fx.Node) or not is_held_number(batcher, source):
            continue
        if _only_rounds(batcher, node, source):
            continue
        other = 1 - position
        fact = batcher.fact(node.args[other])
        if not fact.is_tensor:
            raise NeedsFacts(f"the type of an operand of {shown(node)} is not known")
        if dtype := number_dtype(batcher, inner, node, source, fact, arguments[other]):
            arguments[position] = inner.method("to", arguments[position], dtype)
    return arguments


def _only_rounds(batcher: Batcher, node: fx.Node, number: fx.Node) -> bool:
    """A double with no dims can only widen a result that is cast in the end anyway."""
    compares = g.operation(node) in families.COMPARISONS
    return (
        batcher.fact(number).kind == Kind.FLOAT
        and not compares
        and not batcher.demands[node].dtype_matters
    )


def _parameters(batcher: Batcher, inputs: list[fx.Node]) -> list[str]:
    site = batcher.site
    names: list[str] = []
    for node in inputs:
        wish = info(node).name or info(node).hint or _item_name(batcher, node)
        available = site.is_free(wish) and wish not in names
        names.append(wish if available else site.new_name(f"{wish}_2"))
    return names


def _item_name(batcher: Batcher, node: fx.Node) -> str:
    """`x_i` for `x[i]`, `x_next` for `x[i + 1]` and `x_prev` for `x[i - 1]`."""
    if g.operation(node) != g.LOAD:
        return "value"
    base, axes = g.operand(node), info(node).axes
    name = info(base).name or last_name(base)
    if not name.isidentifier():
        return "value"
    offsets = sum(size.offset for size in map(batcher.record.size, g.indices(node)) if size)
    shift = offsets - sum(axis.start.offset for axis in axes)
    if shift:
        return f"{name}_next" if shift > 0 else f"{name}_prev"
    return f"{name}_{''.join(axis.name for axis in batcher.record.axes if axis in axes)}"
