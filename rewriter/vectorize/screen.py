"""A quick look at a candidate's syntax, so that most loops never cost an import of torch."""

from __future__ import annotations

import ast

from rewriter.analysis import torch_api
from rewriter.analysis.classes import owner_of_self
from rewriter.analysis.facts import families
from rewriter.analysis.module import Module
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.region import JOINERS, Candidate

QUERIES = frozenset({"dim", "ndimension", "nelement", "numel", "size"})
PURE = frozenset(
    {
        *families.UNARY,
        *families.BROADCASTING,
        *families.REDUCTIONS,
        *families.ALONG_DIM,
        *families.COPIES,
        *families.MOVES,
        *families.RESHAPES,
        *families.PRODUCTS,
        *families.JOINS,
        *families.OTHERS,
        *families.ORDERINGS,
        *torch_api.CASTS,
        *torch_api.NEW_FACTORIES,
        *torch_api.SIZED_FACTORIES,
        *(f"{name}_like" for name in torch_api.SIZED_FACTORIES),
        *QUERIES,
        *("arange", "eye", "item", "linspace", "tensor"),
    }
)
# In-place methods that amount to a store, with its operator.
STORING = {
    "copy_": "=",
    "fill_": "=",
    "zero_": "=",
    "add_": "+=",
    "sub_": "-=",
    "mul_": "*=",
    "div_": "/=",
}
BUILTINS = frozenset("abs bool enumerate float int len max min range reversed sum zip".split())
MATH = frozenset(
    """
    acos asin atan atan2 ceil cos cosh erf exp expm1 fabs floor log log10 log1p log2 pow sin sinh
    sqrt tan tanh
    """.split()
)
_HEADERS = ("itertools.product", "torch.unbind")
_STATEMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.For, ast.While, ast.If)
_RANDOM = ("rand", "normal", "bernoulli", "multinomial", "dropout", "uniform", "sample")
_FOREIGN = (ast.Yield, ast.YieldFrom, ast.Await, ast.Lambda, ast.NamedExpr, ast.JoinedStr, ast.Dict)


def screen(module: Module, root: Candidate) -> None:
    """Raise `Refusal` for syntax that the tracer is certain to refuse."""
    for node in ast.walk(root):
        if isinstance(node, ast.Break | ast.Return):
            raise Refusal("it can stop early", node)
        if isinstance(node, ast.stmt):
            if not isinstance(node, (*_STATEMENTS, ast.Pass, ast.Continue, ast.Delete)):
                raise Refusal(f"{quote(node)} has an effect of its own on each trip", node)
        elif isinstance(node, _FOREIGN):
            raise Refusal(f"{quote(node)} is not tensor arithmetic", node)
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            raise Refusal(f"it sets {quote(node)} on each trip", node)
        elif isinstance(node, ast.Call) and not _may_be_pure(module, node.func):
            raise unknown_call(node)


def unknown_call(call: ast.Call) -> Refusal:
    if any(word in ast.unparse(call.func).rpartition(".")[2].lower() for word in _RANDOM):
        return Refusal(f"{quote(call.func)} draws random numbers, and a batch draws others", call)
    return Refusal(f"it calls {quote(call.func)}, which may have effects or mix items", call)


def _may_be_pure(module: Module, function: ast.expr) -> bool:
    if dotted := module.qualified(function):
        package, _, name = dotted.partition(".")
        known = {"builtins": BUILTINS, "math": MATH}.get(package, ())
        is_listed = name in known or dotted in JOINERS or dotted in _HEADERS
        return is_listed or families.operator_name(dotted) in PURE
    if isinstance(function, ast.Name):
        return module.scope(function).owner(function.id) is module.index.top
    if not isinstance(function, ast.Attribute):
        return False
    name = function.attr
    if owner := owner_of_self(module, function.value):
        values = [store.value for entry in owner.lineage for store in entry.stores.get(name, [])]
        is_layer = bool(values) and all(isinstance(value, ast.Call) for value in values)
        return is_layer or (owner.find_method(name) is not None and not values)
    return name.removesuffix("_") in PURE or name in STORING or name in ("append", "unbind")
