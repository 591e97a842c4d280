"""Facts from type annotations, which are taken to be true."""

from __future__ import annotations

import ast
from dataclasses import replace

from rewriter.analysis.facts.fact import Fact, Kind, Symbols, union
from rewriter.analysis.module import Module

_KINDS = {
    "builtins.int": Kind.INT,
    "builtins.float": Kind.INT | Kind.FLOAT,  # By convention an int will do for a float.
    "builtins.bool": Kind.BOOL,
    "builtins.str": Kind.OTHER,
    "numpy.ndarray": Kind.ARRAY,
    "numpy.typing.NDArray": Kind.ARRAY,
    "torch.dtype": Kind.DTYPE,
    "torch.device": Kind.DEVICE,
    "torch.nn.Parameter": Kind.TENSOR,
    "torch.Size": Kind.LIST,
}
_CONTAINERS = {
    **dict.fromkeys(("list", "List", "tuple", "Tuple"), Kind.LIST),
    **dict.fromkeys(("dict", "Dict", "Mapping"), Kind.OTHER),
}


def annotated_kind(module: Module, node: ast.expr | None) -> Kind:
    """The types that an annotation, or the second argument of `isinstance`, admits."""
    if node is None:
        return Kind.ANY
    if members := _union(module, node):
        kind = union(annotated_kind(module, member) for member in members)
        return kind | Kind.NONE if _generic(module, node) == "Optional" else kind
    if isinstance(node, ast.Constant):
        if node.value in ("Tensor", "torch.Tensor"):
            return Kind.TENSOR
        return Kind.NONE if node.value is None else Kind.ANY
    dotted = _type_name(module, node)
    if dotted.startswith("jaxtyping.") and isinstance(node, ast.Subscript):
        return annotated_kind(module, _parameters(node)[0])
    if dotted.startswith("torch.") and dotted.endswith("Tensor"):
        return Kind.TENSOR
    return _KINDS.get(dotted) or _CONTAINERS.get(_generic(module, node), Kind.ANY)


def annotated(module: Module, node: ast.expr | None, symbols: Symbols) -> Fact:
    fact = symbols.unknown(annotated_kind(module, node))
    if not isinstance(node, ast.Subscript) or _generic(module, node) not in _CONTAINERS:
        return fact
    parameters = [p for p in _parameters(node) if getattr(p, "value", None) is not ...]
    members = parameters[-1:] if fact.kind == Kind.OTHER else parameters  # A dict's values.
    items = [annotated(module, member, symbols) for member in members]
    return replace(fact, item=symbols.join(items, node)) if items else fact


def _type_name(module: Module, node: ast.expr) -> str:
    """The full name of a type, without its parameters."""
    return module.qualified(node.value if isinstance(node, ast.Subscript) else node) or ""


def _generic(module: Module, node: ast.expr) -> str:
    package, _, name = _type_name(module, node).rpartition(".")
    return name if package in ("builtins", "typing", "collections.abc") else ""


def _parameters(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _union(module: Module, node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.Subscript) and _generic(module, node) in ("Optional", "Union"):
        return _parameters(node)
    return node.elts if isinstance(node, ast.Tuple) else []
