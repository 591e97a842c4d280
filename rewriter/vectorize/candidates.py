"""Finds the loops and comprehensions that are worth a closer look. Runs on every file."""

from __future__ import annotations

import ast
import re

from rewriter.analysis.module import Module
from rewriter.analysis.scopes import bound_name
from rewriter.vectorize.region import JOINERS, Candidate, blocks_around
from rewriter.vectorize.screen import STORING

_TYPE_CHECK = re.compile(r"is_tensor\(|isinstance\(.+, \(?([\w.]*Tensor|int)(, int)?(, float\))?\)")
_TENSOR_MARKS = (".size(", ".shape", ".new_", ".clone(")


def candidates(module: Module) -> list[Candidate]:
    """Those in functions that use tensors, outer ones before those within them."""
    loops: list[Candidate] = [*module.nodes(ast.For), *module.nodes(ast.While)]
    found = [loop for loop in loops if any(map(_builds_something, ast.walk(loop)))]
    for comprehension in (*module.nodes(ast.ListComp), *module.nodes(ast.GeneratorExp)):
        parent = module.parent(comprehension)
        joined = _is_joined(module, comprehension) or _is_joined_later(module, parent)
        if joined and isinstance(parent, ast.Call | ast.Assign):
            found.append(parent)
    imported = (alias for alias in module.nodes(ast.alias) if "torch" in module.imported(alias))
    marks = [*filter(None, map(bound_name, imported)), *_TENSOR_MARKS]

    def is_about_tensors(node: Candidate) -> bool:
        function = module.function(node)
        return function is not None and any(m in module.source.segment(function) for m in marks)

    found = [node for node in found if is_about_tensors(node) and not _is_fallback(module, node)]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def _builds_something(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ctx=ast.Store()) | ast.AugAssign():
            return True
        case ast.Attribute(attr=name):
            return name == "append" or name in STORING
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.BinOp() as value):
            return any(isinstance(part, ast.Name) and part.id == name for part in ast.walk(value))
    return False


def _is_joined(module: Module, node: ast.expr) -> bool:
    match module.parent(node):
        case ast.Call(func=function, args=[first, *_]):
            return first is node and module.qualified(function) in JOINERS
    return False


def _is_joined_later(module: Module, statement: ast.AST) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Name() as name], value=ast.ListComp()):
            uses = module.uses(module.flow(name).definition_at[name])
            return any(_is_joined(module, use) for use in uses)
    return False


def _is_fallback(module: Module, node: ast.AST) -> bool:
    """Whether the code is the `else` of a check that picks a fast path for tensors."""
    return any(
        isinstance(outer, ast.If)
        and inner in outer.orelse
        and _TYPE_CHECK.search(ast.unparse(outer.test))
        for inner, outer in blocks_around(module, node)
    )
