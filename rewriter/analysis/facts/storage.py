"""Whether anything else can see a tensor's memory."""

from __future__ import annotations

import ast

from rewriter.analysis.facts.infer import Facts
from rewriter.analysis.flow import Definition
from rewriter.analysis.module import Module

_LOOKS = {"device", "dim", "dtype", "ndim", "numel", "shape", "size"}


def sole_definition(module: Module, node: ast.expr, at: ast.stmt) -> Definition | None:
    """The one plain assignment that a local variable has its value from, at a statement."""
    if not isinstance(node, ast.Name):
        return None
    version = module.flow(at).version(node.id, at)
    if not isinstance(version, Definition) or version.assigned is None:
        return None
    chained = isinstance(version.binder, ast.Assign) and len(version.binder.targets) > 1
    return None if chained else version


def is_private(facts: Facts, node: ast.expr, at: ast.stmt) -> bool:
    """Whether a variable holds a new tensor of which no view exists yet as `at` is reached."""
    module = facts.module
    definition = sole_definition(module, node, at)
    if definition is None or definition.assigned is None or module.outside_reads(definition):
        return False
    if not facts.of(definition.assigned).fresh:
        return False
    return all(_keeps_no_view(facts, use) for use in _uses_before(module, definition, at))


def _uses_before(module: Module, definition: Definition, at: ast.stmt) -> list[ast.Name]:
    """In a loop that the value outlives, later statements come before `at` too."""
    inside, made_in = set(ast.walk(at)), set(module.ancestors(definition.node))
    loops = (outer for outer in module.ancestors(at) if isinstance(outer, ast.For | ast.While))
    outlived = [loop for loop in loops if loop not in made_in]
    horizon = (outlived[-1] if outlived else at).end_lineno or 0
    return [use for use in module.uses(definition) if use not in inside and use.lineno <= horizon]


def _keeps_no_view(facts: Facts, use: ast.expr) -> bool:
    module = facts.module
    parent = module.parent(use)
    match parent:
        case ast.Subscript(ctx=ast.Store()):
            return True
        case ast.Subscript():
            return parent.value is not use or _keeps_no_view(facts, parent)
        case ast.BinOp() | ast.Compare() | ast.AugAssign():
            return True
        case ast.Assign(targets=[ast.Subscript(value=target)]):
            return facts.of(target).is_tensor  # Which copies, where a list would keep the view.
        case ast.Attribute(attr=name) if name in _LOOKS or name.startswith("new_"):
            return True
        case ast.Attribute(attr=name) if isinstance(call := module.parent(parent), ast.Call):
            is_command = name.endswith("_") and isinstance(module.parent(call), ast.Expr)
            return is_command or facts.of(call).fresh or facts.of(call).is_number
        case ast.Call():
            return module.qualified(parent.func) == "builtins.len" or facts.of(parent).fresh
    return False
