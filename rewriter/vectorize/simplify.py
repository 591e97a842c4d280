"""Tidies the batched graph, as its author would after a first draft."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code, is_effect, trimmed
from rewriter.vectorize.graph import Style, info

ALL = slice(None)
# Gives the node to use instead, which may be the same one changed in place, or None.
Simplification = Callable[[Code, fx.Node, fx.Node], fx.Node | None]


def simplify(code: Code) -> None:
    changed = True
    while changed:
        _drop_unused(code)
        changed = False
        for node in list(code.graph.nodes):
            inner = node.args[0] if node.args else None
            if not isinstance(inner, fx.Node) or not node.users:
                continue
            for rule in _RULES.get((g.operation(node), g.operation(inner)), ()):
                if (better := rule(code, node, inner)) is not None:
                    _replace(node, better)
                    changed = True
                    break


def _replace(node: fx.Node, better: fx.Node) -> None:
    if better is not node:
        node.replace_all_uses_with(better)
        if better.op != "placeholder":
            info(better).name = info(better).name or info(node).name


def _drop_unused(code: Code) -> None:
    tests = {test.node for node in code.graph.nodes for test in info(node).path}
    for node in reversed(list(code.graph.nodes)):
        if not node.users and not is_effect(node) and node not in tests:
            code.graph.erase_node(node)


def _is_private(node: fx.Node) -> bool:
    return len(node.users) == 1 and not info(node).name


def _adds_dims_only(indices: tuple[Any, ...]) -> bool:
    return all(index is None or index == ALL for index in indices)


def _merge_subscripts(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    """`x[:n, 0][:, None]` is `x[:n, 0, None]`."""
    first, second = list(g.indices(inner)), g.indices(node)
    plain = all(
        isinstance(i, slice) or (isinstance(i, fx.Node) and info(i).spelling.lstrip("-").isdigit())
        for i in first
    )
    if info(inner).name or not plain or not _adds_dims_only(second):
        return None
    merged: list[Any] = []
    for index in second:
        while first and not isinstance(first[0], slice):
            merged.append(first.pop(0))
        merged.append(first.pop(0) if index == ALL and first else index)
    node.args = (inner.args[0], trimmed([*merged, *first]))
    return node


def _subscript_before_move(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    """`x[:n].to(d)[:, None]` reads better as `x[:n][:, None].to(d)`, whose subscripts merge."""
    source = g.operand(inner)
    mergeable = (
        g.operation(source) in (g.LOAD, "reshape") and _is_private(source) and _is_private(inner)
    )
    if not mergeable or not _adds_dims_only(g.indices(node)) or info(node).name:
        return None
    details = replace(info(node), path=info(inner).path, hint=info(source).hint)
    with code.graph.inserting_before(inner):
        inner.update_arg(0, g.add(code.graph, g.LOAD, details, [source, g.indices(node)]))
    return inner


def _widen_reshape(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    """`x.reshape(n)[:, None]` is `x.reshape(n, 1)`."""
    sizes: list[Any] = list(inner.args[1:])
    spelled_out = all(isinstance(size, Size | int) for size in sizes)
    if not _is_private(inner) or not _adds_dims_only(g.indices(node)) or not spelled_out:
        return None
    shape = [1 if index is None else sizes.pop(0) for index in g.indices(node)]
    inner.args = (inner.args[0], *shape, *sizes)
    return inner


def _last_shape_wins(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    if not _is_private(inner) or info(node).style != Style.METHOD:
        return None
    node.update_arg(0, inner.args[0])
    node.target = info(node).spelling = "reshape"
    return node


def _one_move(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    """`x.to(device).to(dtype)` is `x.to(device, dtype)`."""
    plain = len(node.args) == len(inner.args) == 2 and not node.kwargs and not inner.kwargs
    first, second = (
        g.operation(a) if isinstance(a, fx.Node) else "" for a in (inner.args[-1], node.args[-1])
    )
    if not plain or not _is_private(inner) or first not in ("device", "if"):
        return None
    if second in ("dtype", "result_type"):
        node.args = (*inner.args, node.args[1])
    elif second in ("device", "if"):
        node.args = (inner.args[0], node.args[1])
    else:
        return None
    return node


def _range_of_doubles(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    if not _is_private(inner) or "dtype" in inner.kwargs:
        return None
    with code.graph.inserting_before(inner):
        double = g.add(code.graph, "operand", g.Info(Style.TEXT, code.site.spell("torch.float64")))
    inner.kwargs = {"dtype": double, **inner.kwargs}
    return inner


def _skip_inner_cast(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    """`long()` truncates and drops the gradient by itself."""
    if not _is_private(inner) and len(inner.users) > 1:
        return None
    info(node).name = info(node).name or info(inner).name
    node.args = inner.args[:1]
    return node


def _pick_from_range(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    """`torch.arange(n)[picked]` is `picked`."""
    picks = g.nodes_in(g.indices(node))
    from_zero = len(inner.args) == 1 and "dtype" not in inner.kwargs
    is_pick = len(g.indices(node)) == 1 and bool(picks) and picks[0] is g.indices(node)[0]
    return picks[0] if from_zero and is_pick and _comes_from_nonzero(picks[0]) else None


def _comes_from_nonzero(node: fx.Node) -> bool:
    while g.operation(node) in (g.LOAD, g.PART, "to", "unbind"):
        node = g.operand(node)
    return g.operation(node) == "nonzero"


def _undo_twice(code: Code, node: fx.Node, inner: fx.Node) -> fx.Node | None:
    return g.operand(inner) if node.args[1:] == inner.args[1:] and not info(inner).name else None


_RULES: dict[tuple[str, str], list[Simplification]] = {
    (g.LOAD, g.LOAD): [_merge_subscripts],
    (g.LOAD, "to"): [_subscript_before_move],
    (g.LOAD, "reshape"): [_widen_reshape],
    (g.LOAD, "arange"): [_pick_from_range],
    ("view", "reshape"): [_last_shape_wins],
    ("reshape", "reshape"): [_last_shape_wins],
    ("to", "to"): [_one_move],
    ("double", "arange"): [_range_of_doubles],
    ("long", "double"): [_skip_inner_cast],
    ("long", "detach"): [_skip_inner_cast],
    ("long", "long"): [_skip_inner_cast],
    **{(name, name): [_undo_twice] for name in ("t", "transpose", "invert")},
}
