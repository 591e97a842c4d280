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
        case ast.AugAssign(target=ast.Name() as use, op=ast.Add() | ast.Sub() as op, value=value):
            pass
        case ast.Assign(
            targets=[ast.Name(id=name)], value=ast.BinOp(ast.Name() as use, op, value)
        ) if use.id == name and isinstance(op, ast.Add | ast.Sub):
            pass
        case ast.Assign(
            targets=[ast.Name(id=name)], value=ast.BinOp(value, op, ast.Name() as use)
        ) if use.id == name and isinstance(op, ast.Add):
            pass
        case _:
            return None
    if use.id in {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}:
        return None
    operation = "add" if isinstance(op, ast.Add) else "sub"
    return Addition(use, operation, value, isinstance(statement, ast.AugAssign))


def assigned(root: ast.AST) -> list[str]:
    """The names that code binds, once for each place. Comprehensions keep theirs to themselves."""
    own = {
        n for c in ast.walk(root) if isinstance(c, ast.comprehension) for n in ast.walk(c.target)
    }
    names = (node for node in ast.walk(root) if isinstance(node, ast.Name) and node not in own)
    return [name.id for name in names if not isinstance(name.ctx, ast.Load)]


def _additions(body: Sequence[ast.stmt]) -> list[Addition]:
    return [found for part in body for node in ast.walk(part) if (found := addition(node))]


def totals(loop: ast.stmt, body: Sequence[ast.stmt]) -> dict[str, ast.Name]:
    """The variables that a loop changes only by adding, all in place or all not."""
    additions, bound = _additions(body), assigned(loop)
    found = {}
    for update in additions:
        same = [other for other in additions if other.name == update.name]
        alike = len({other.in_place for other in same}) == 1
        if (
            len(same) == bound.count(update.name)
            and alike
            and (len(same) == 1 or not is_read(update.name, body))
        ):
            found.setdefault(update.name, update.use)
    return found


def is_read(name: str, body: Sequence[ast.stmt]) -> bool:
    """Whether the body looks at a total, other than to add to it."""
    uses = {update.use for update in _additions(body)}
    names = (node for part in body for node in ast.walk(part) if isinstance(node, ast.Name))
    return any(n.id == name and isinstance(n.ctx, ast.Load) and n not in uses for n in names)


def continues(statement: ast.stmt) -> bool:
    """Whether a statement holds a `continue` of the loop that it is directly in."""
    if isinstance(statement, ast.If):
        return any(map(continues, [*statement.body, *statement.orelse]))
    return isinstance(statement, ast.Continue)
