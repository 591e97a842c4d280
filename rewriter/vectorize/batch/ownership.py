"""A tensor that the loop built was new and contiguous, and later code could write to it."""

from __future__ import annotations

import ast

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.graph import info
from rewriter.vectorize.site import Site

_VIEWS = {
    *families.RESHAPES,
    *families.MOVES,
    *torch_api.CASTS,
    "T",
    "mT",
    "contiguous",
    "detach",
    "getitem",
    g.LOAD,
}
# The gradients of these do not use their result, so writing to it later does no harm.
_WRITABLE = {
    *families.COMPARISONS,
    *families.PRODUCTS,
    *families.JOINS,
    *"abs add clamp clone cos cumsum div flip log log1p masked_fill mean mul neg sin square sub sum where".split(),
    g.SELECT,
    g.SUM_OVER,
}


def is_writable(node: fx.Node) -> bool:
    """Whether a traced value has memory of its own, which no gradient needs."""
    while g.operation(node) in _VIEWS or g.operation(node) == g.HELPER:
        if g.operation(node).startswith("expand"):
            return False
        node = info(node).body[-1] if g.operation(node) == g.HELPER else g.operand(node)
    name, fact = g.operation(node), info(node).fact
    if name == g.LAYER:
        return fact.contiguous  # Only `Linear` is.
    by_number = name == "pow" and info(g.nodes_in(node.args)[-1]).fact.is_number
    return bool(name) and (
        name in _WRITABLE or by_number or fact.is_number or fact.dtype in ("bool", "int64")
    )


def result(batcher: Batcher, assignment: fx.Node) -> fx.Node:
    """The code for what an assignment binds."""
    node, code = g.operand(assignment), batcher.code
    tensor = batcher.value(node).code
    if g.operation(node) != g.STACK_OVER:
        return tensor
    item, use = g.operand(node), _first_use(batcher.site, info(node).syntax)
    if (
        use in families.REDUCTIONS
        and len(info(node).over)
        and _reduces_all(batcher.site, info(node).syntax)
    ):
        return tensor
    shared = sum(g.operation(user) == g.STACK_OVER for user in item.users) > 1
    repeated = not set(info(node).over) <= info(item).axes
    if use or (is_writable(item) and not shared and not repeated):
        is_vector = (
            batcher.fact(node).shape.rank == 1 and len(info(node).over) == 1 and not repeated
        )
        return tensor if is_vector and is_writable(item) else code.method("contiguous", tensor)
    return code.method("clone", tensor, memory_format=code.constant("torch.contiguous_format"))


def _first_use(site: Site, call: ast.AST | None) -> str:
    """The operator that the joined tensor goes straight into, if that makes a new tensor of it."""
    parent = site.module.parent(call) if call else None
    if isinstance(parent, ast.BinOp):
        return "add"
    if isinstance(parent, ast.Attribute) and parent.attr in {
        *families.REDUCTIONS,
        *families.UNARY - {"pos"},
    }:
        return parent.attr
    is_argument = isinstance(parent, ast.Call) and parent.args[:1] == [call]
    name = families.operator_name(site.module.qualified(parent.func) or "") if is_argument else ""  # type: ignore[union-attr]
    return name if name in families.REDUCTIONS else ""  # type: ignore[return-value]


def _reduces_all(site: Site, call: ast.AST | None) -> bool:
    assert call is not None
    parent = site.module.parent(call)
    outer = site.module.parent(parent) if isinstance(parent, ast.Attribute) else parent
    return (
        isinstance(outer, ast.Call) and not outer.keywords and len(outer.args) == (outer is parent)
    )
