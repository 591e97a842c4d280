"""Which variables a loop carries from one trip to the next, by its syntax."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Addition:
    """`total += value`, `total = total - value` or the like."""

    use: ast.Name
    operation: str
    value: ast.expr
    in_place: bool

    @property
    def name(self) -> str:
        return self.use.id


def addition(statement: ast.AST) -> Addition | None:
    match statement:
        case ast.AugAssign(target=ast.Name() as use, op=op, value=value):
            pass
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name() as use, op, value)) if (
            use.id == name
        ):
            pass
        case ast.Assign([ast.Name(name)], ast.BinOp(value, ast.Add() as op, ast.Name() as use)) if (
            use.id == name
        ):
            pass
        case _:
            return None
    if not isinstance(op, ast.Add | ast.Sub) or use.id in mentioned(value):
        return None
    operation = "add" if isinstance(op, ast.Add) else "sub"
    return Addition(use, operation, value, isinstance(statement, ast.AugAssign))


def names_in(*roots: ast.AST) -> list[ast.Name]:
    return [node for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)]


def mentioned(root: ast.AST) -> set[str]:
    return {name.id for name in names_in(root)}


def assigned(root: ast.AST) -> list[str]:
    """The names that code binds, once for each place. Comprehensions keep theirs to themselves."""
    generators = (node for node in ast.walk(root) if isinstance(node, ast.comprehension))
    own = set(names_in(*(generator.target for generator in generators)))
    return [n.id for n in names_in(root) if n not in own and not isinstance(n.ctx, ast.Load)]


def _additions(body: Sequence[ast.stmt]) -> list[Addition]:
    return [found for part in body for node in ast.walk(part) if (found := addition(node))]


def totals(loop: ast.stmt, body: Sequence[ast.stmt]) -> dict[str, ast.Name]:
    """The variables that a loop changes only by adding, all in place or all not."""
    additions, bound = _additions(body), assigned(loop)
    found: dict[str, ast.Name] = {}
    for update in additions:
        same = [other for other in additions if other.name == update.name]
        only_added_to = len(same) == bound.count(update.name)
        alike = len({other.in_place for other in same}) == 1
        # A running sum can stand for only one addition on each trip.
        read_midway = len(same) > 1 and is_read(update.name, body)
        if only_added_to and alike and not read_midway:
            found.setdefault(update.name, update.use)
    return found


def is_read(name: str, body: Sequence[ast.stmt]) -> bool:
    """Whether the body looks at a total, other than to add to it."""
    uses = {update.use for update in _additions(body)}
    reads = (node for node in names_in(*body) if isinstance(node.ctx, ast.Load))
    return any(node.id == name and node not in uses for node in reads)


def continues(statement: ast.stmt) -> bool:
    """Whether a statement holds a `continue` of the loop that it is directly in."""
    if isinstance(statement, ast.If):
        return any(map(continues, [*statement.body, *statement.orelse]))
    return isinstance(statement, ast.Continue)
