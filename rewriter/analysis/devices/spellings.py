"""What a call or an argument is, as far as its text and the file's imports show."""

from __future__ import annotations

import ast
import re

from rewriter.analysis.calls import argument
from rewriter.analysis.classes import Store
from rewriter.analysis.devices import operators
from rewriter.analysis.module import Module


def factory_name(module: Module, node: ast.AST) -> str | None:
    """The name within torch of a function that makes a tensor out of no other: `zeros`."""
    if not isinstance(node, ast.Call):
        return None
    name = _within_torch(module, node.func)
    return name if name in operators.FACTORIES else legacy_type(module, node.func)


def legacy_type(module: Module, node: ast.expr) -> str | None:
    """The name within torch of a type such as `cuda.LongTensor`.

    An alias that can stand for a CPU type or for its CUDA twin counts as the twin.
    """
    options = [node]
    may_be_alias = isinstance(node, ast.Name) and re.search("(?i)tensor|type|float|long", node.id)
    if isinstance(node, ast.Name) and may_be_alias and not module.qualified(node):
        options = [(found and found.assigned) or node for found in module.reaching(node)]
    names = {_within_torch(module, arm) for option in options for arm in _arms(option)}
    types = {name.removeprefix("cuda.") for name in names}
    is_legacy = len(types) == 1 and types <= operators.LEGACY_TYPES.keys()
    return max(names, key=len) if is_legacy else None


def cast_to(legacy: str) -> str:
    """The method that gives the dtype of a legacy type."""
    return operators.LEGACY_TYPES[legacy.removeprefix("cuda.")]


def device_argument(module: Module, call: ast.Call) -> ast.expr | None:
    """What a call of `.to`, `.cuda`, `.type` or `.type_as` takes its device from."""
    first = argument(call, 0, "device") or argument(call, None, "other")
    is_dtype = first and names_dtype(module, first) and not legacy_type(module, first)
    return None if is_dtype else first


def names_dtype(module: Module, node: ast.expr) -> bool:
    """Whether an expression is named like a dtype: `torch.half`, `x.dtype`, `work_dtype(x)`."""
    if re.fullmatch(r"[a-z]\w*", _within_torch(module, node)):
        return True
    return "dtype" in last_name(node.func if isinstance(node, ast.Call) else node).lower()


def names_device(node: ast.expr) -> bool:
    """Whether a reference is named like a device: `DEVICE`, `self.dev1`, `x.device`."""
    return bool(re.fullmatch(r"(?i)(.*_)?(dev|device)_?\d*", last_name(node)))


def names_lengths(text: str) -> bool:
    """Whether some code speaks of sequence lengths, which are often kept on the CPU for packing."""
    return bool(re.search(r"(?i)(?<![a-z])(lens?|lengths?|sizes)(?![a-z(])", text))


def last_name(node: ast.AST) -> str:
    """The `b` of `b` or of `a.b`. Empty for any other expression."""
    return getattr(node, "id", None) or getattr(node, "attr", "")


def stored_value(store: Store) -> ast.expr | None:
    """What a store assigns, also as one target of `a, b = x, y`."""
    match store.method.owner.module.statement(store.node):
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            if not any(isinstance(part, ast.Starred) for part in (*targets, *values)):
                return dict(zip(targets, values, strict=False)).get(store.node)
    return store.value


def _within_torch(module: Module, node: ast.expr) -> str:
    dotted = str(node.value) if isinstance(node, ast.Constant) else module.qualified(node) or ""
    return dotted.removeprefix("torch.") if dotted.startswith("torch.") else ""


def _arms(node: ast.expr) -> list[ast.expr]:
    return [node.body, node.orelse] if isinstance(node, ast.IfExp) else [node]
