"""What is done to a list after it is bound to a name."""

from __future__ import annotations

import ast

from rewriter.analysis.flow import Definition
from rewriter.analysis.module import Module

_READERS = ("builtins.", "torch.", "math.", "numpy.")
_HARMLESS = ast.Return | ast.For | ast.comprehension | ast.Starred | ast.BinOp | ast.Compare


def additions(module: Module, definition: Definition) -> list[ast.expr] | None:
    """The values appended to a list. None if it can change in any other way."""
    added = []
    for use in module.uses(definition):
        if appended := appended_value(module, use):
            added.append(appended)
        elif not _only_reads(module, use):
            return None
    return added


def _only_reads(module: Module, use: ast.Name) -> bool:
    parent = module.parent(use)
    if isinstance(parent, ast.Call):
        return (module.qualified(parent.func) or "").startswith(_READERS)
    if isinstance(parent, ast.Subscript):
        return parent.value is not use or isinstance(parent.ctx, ast.Load)
    return isinstance(parent, _HARMLESS)


def appended_value(module: Module, name: ast.Name) -> ast.expr | None:
    """`value`, where the name is the receiver in a statement `name.append(value)`."""
    match module.statement(name):
        case ast.Expr(ast.Call(func=ast.Attribute(value=receiver, attr="append"), args=[value])):
            return value if receiver is name and not isinstance(value, ast.Starred) else None
    return None
