"""Whether one piece of a function is sure to run when another does."""

from __future__ import annotations

import ast

from rewriter.analysis.flow import Merge, Version
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import Comprehension


def accompanies(module: Module, use: ast.AST, at: ast.AST, loops_run: bool = False) -> bool:
    """Whether `use` runs whenever `at` does, in a call that returns.

    With `loops_run`, every loop is taken to run its whole body at least once.
    """
    around = {at, *module.ancestors(at)}
    child = use
    for parent in module.ancestors(use):
        if branch := _branch(parent, child):
            is_loop = isinstance(parent, ast.For | ast.While | Comprehension)
            if around.isdisjoint(branch) and not (loops_run and is_loop):
                return False
        if parent in around:
            break
        child = parent
    start, end = position(at), position(use)
    exits = (ast.Return,) if loops_run else (ast.Return, ast.Break, ast.Continue)
    return start >= end or not any(
        (leave in around or start < position(leave) < end)
        and leave is not module.statement(use)
        and module.function(leave) is module.function(use)
        for kind in exits
        for leave in module.nodes(kind)
    )


def _branch(parent: ast.AST, child: ast.AST) -> list[ast.AST]:
    """The parts of `parent` that run only together with `child`, if that may not run at all."""
    match parent:
        case ast.If() | ast.While() | ast.For() | ast.Try():
            blocks = [parent.body, parent.orelse, *([h] for h in getattr(parent, "handlers", []))]
            return next((list(block) for block in blocks if child in block), [])
        case ast.IfExp() if child is not parent.test:
            return [child]
        case ast.BoolOp() if child is not parent.values[0]:
            return [child]
        case ast.Assert() if child is parent.msg:
            return [child]
        case ast.match_case() | ast.Lambda() | ast.FunctionDef():
            return [parent]
    is_element = isinstance(parent, Comprehension) and not isinstance(child, ast.comprehension)
    return [child] if is_element else []


def still_holds(earlier: Version, later: Version) -> bool:
    """Whether a later read of a name sees an earlier value, if only in a loop's first round."""
    while later is not earlier and isinstance(later, Merge) and later.loops:
        later = later.inputs[0]
    return later is earlier


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
