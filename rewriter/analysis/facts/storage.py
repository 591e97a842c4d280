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
    plain = isinstance(version, Definition) and version.assigned is not None
    return version if plain and len(getattr(version.binder, "targets", "1")) == 1 else None  # type: ignore[union-attr, return-value]


def is_private(facts: Facts, node: ast.expr, at: ast.stmt) -> bool:
    """Whether a variable holds a new tensor of which no view exists yet as `at` is reached."""
    module = facts.module
    definition = sole_definition(module, node, at)
    if definition is None or definition.assigned is None or module.outside_reads(definition):
        return False
    if not facts.of(definition.assigned).fresh:
        return False
    inside = set(ast.walk(at))
    # In a loop that the tensor outlives, later statements come before `at` too.
    made_in = set(module.ancestors(definition.node))
    repeated = [
        a for a in module.ancestors(at) if isinstance(a, ast.For | ast.While) and a not in made_in
    ]
    horizon = (repeated[-1] if repeated else at).end_lineno or 0
    earlier = [
        use for use in module.uses(definition) if use not in inside and use.lineno <= horizon
    ]
    return all(_keeps_no_view(facts, use) for use in earlier)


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
