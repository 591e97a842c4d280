"""A tensor that the loop built was new and contiguous, and later code could write to it."""

from __future__ import annotations

import ast

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.module import Module
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.graph import info
from rewriter.vectorize.trace.recorder import VIEWS

# The gradients of these do not use their result, so writing to it later does no harm.
_WRITABLE = {
    *families.COMPARISONS,
    *families.PRODUCTS,
    *families.JOINS,
    *"abs add clamp clone cos cumsum div filled flip log log1p masked_fill mean mul neg".split(),
    *"arange argmax argmin sin square sub sum where".split(),
}


def owner(node: fx.Node) -> fx.Node | None:
    """The node that makes a value's memory, if later code may overwrite that. Else None."""
    while g.operation(node) in VIEWS | {"unflatten"} and not info(node).gathers:
        if g.operation(node).startswith("expand") or g.operation(node) == g.SELECT:
            return None
        node = g.operand(node)
    name, details = g.operation(node), info(node)
    if details.body:  # A helper, or a mapped function: what matters is its last step.
        return node if owner(details.body[-1]) else None
    is_linear = name == g.LAYER and details.fact.contiguous
    writable = name in _WRITABLE or details.gathers or is_linear or _is_constant_power(node)
    return node if writable else None


def _is_constant_power(node: fx.Node) -> bool:
    """Only the gradient of an exponent uses the power itself."""
    if g.operation(node) != "pow":
        return False
    exponent = g.nodes_in(node.args)[-1]
    return info(exponent).spelling.replace(".", "").isdigit()


def result(batcher: Batcher, assignment: fx.Node, handed_out: set[fx.Node]) -> fx.Node:
    """The code for what an assignment binds. `handed_out` is the memory that others have got."""
    node, code = g.operand(assignment), batcher.code
    tensor = batcher.value(node).code
    if g.operation(node) != g.STACK_OVER:
        return tensor
    module, call = batcher.site.module, info(node).syntax
    assert call is not None
    use = _first_use(module, call)
    if use in families.REDUCTIONS and _has_no_arguments(module, call):
        return tensor  # Only a single number comes of it, so its strides cannot show.
    maker = owner(tensor)
    if not use and (maker is None or maker in handed_out):
        return code.method("clone", tensor, memory_format=code.constant("torch.contiguous_format"))
    if maker:
        handed_out.add(maker)
    is_new_vector = batcher.fact(node).shape.rank == 1 and maker is tensor
    if is_new_vector or g.operation(tensor) == "filled":
        return tensor
    return code.method("contiguous", tensor)


def _first_use(module: Module, call: ast.AST) -> str:
    """The operator that the joined tensor goes straight into, if that makes a new tensor of it."""
    parent = module.parent(call)
    if isinstance(parent, ast.BinOp):
        return "add"
    name = parent.attr if isinstance(parent, ast.Attribute) else None
    if isinstance(parent, ast.Call) and parent.args[:1] == [call]:
        name = families.operator_name(module.qualified(parent.func) or "")
    return name if name and name in {*families.REDUCTIONS, *families.UNARY_FLOATING} else ""


def _has_no_arguments(module: Module, call: ast.AST) -> bool:
    """Whether the operator that the tensor goes into is given nothing else."""
    parent = module.parent(call)
    if isinstance(parent, ast.Attribute):
        method = module.parent(parent)
        return isinstance(method, ast.Call) and not method.args and not method.keywords
    return isinstance(parent, ast.Call) and len(parent.args) == 1 and not parent.keywords
