"""What a function's other statements show about its values, given that one statement is reached."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from rewriter.analysis.facts import clues
from rewriter.analysis.facts.annotations import annotated_kind
from rewriter.analysis.facts.clues import Clue
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import Comprehension

_TYPE_TESTS = {"isinstance", "is_tensor", "hasattr", "type", "callable"}
_JUMPS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_OPPOSITE = {ast.NotEq: ast.Eq, ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt}
_MARGINS: dict[type, int] = {ast.Gt: 1, ast.GtE: 0, ast.Lt: 1, ast.LtE: 0}
Key = tuple[object, ...]
_Certain = tuple[ast.AST, bool | None]  # Code that runs, and its outcome if it is a known test.


def key_of(module: Module, node: ast.expr) -> Key | None:
    """Equal for two reads of one variable, attribute or item. None for other expressions."""
    match node:
        case ast.Name():
            return node.id, module.version(node)
        case ast.Constant():
            return (node.value,)
        case ast.Attribute() if base := key_of(module, node.value):
            return base, node.attr
        case ast.Subscript() if base := key_of(module, node.value):
            index = key_of(module, node.slice)
            return index and (base, index)
    return None


class Evidence:
    def __init__(self, module: Module, at: ast.stmt) -> None:
        self._module, self._at = module, at
        self._frame = module.scope(at).frame.node
        self.clues: dict[Key | None, list[Clue]] = defaultdict(list)
        self.sizes: list[ast.expr] = []  # Expressions that a factory took as a size.
        self.orderings: list[tuple[ast.expr, ast.expr, int]] = []  # left - right >= margin
        certain: set[ast.AST] = set()
        for root, holds in (*self._certain_from_here(), *self._certain_before()):
            certain.update(unconditional(root))
            if holds is not None:
                self._condition(root, holds)
        self._read_uses(certain)

    def _read_uses(self, certain: set[ast.AST]) -> None:
        """A use that may not run still shows a type, unless the function tests that type."""
        nodes = list(ast.walk(self._frame))
        tested = _type_tested(nodes)
        for node in nodes:
            for subject, clue in clues.from_use(self._module, node):
                if node in certain:
                    self._add(subject, clue)
                elif not (tested and ast.unparse(subject) in tested) and not self._is_aside(node):
                    self._add(subject, Clue(clue.kind, layer=clue.layer))
            if node in certain and isinstance(node, ast.Call) and node.lineno < self._at.lineno:
                self.sizes += clues.factory_sizes(self._module, node)

    def _add(self, subject: ast.expr, clue: Clue) -> None:
        self.clues[key_of(self._module, subject)].append(clue)

    def _is_aside(self, node: ast.AST) -> bool:
        """Whether code is allowed to fail, or is on a way out that never leads to `at`."""
        around = set(self._module.ancestors(self._at))
        for outer in self._module.ancestors(node):
            if isinstance(outer, ast.If) and outer not in around and node is not outer.test:
                block = outer.body if node in outer.body else outer.orelse
                if isinstance(block[-1], _JUMPS):
                    return True
            if isinstance(outer, ast.Try):
                return True
            node = outer
        return False

    def _certain_from_here(self) -> Iterator[_Certain]:
        """What goes on to run once `at` is reached, unless an error ends it all."""
        yield from _header(self._at)
        if any(isinstance(outer, ast.Try) for outer in self._module.ancestors(self._at)):
            return
        block = self._module.block(self._at)
        for later in block[block.index(self._at) + 1 :]:
            yield from _header(later)
            if any(isinstance(node, _JUMPS) for node in ast.walk(later)):
                return

    def _certain_before(self) -> Iterator[_Certain]:
        """What has run without error on any way to `at`."""
        inner: ast.AST = self._at
        for outer in self._module.ancestors(self._at):
            if isinstance(inner, ast.stmt):
                block = self._module.block(inner)
                for earlier in block[: block.index(inner)]:
                    yield from _passed(earlier)
            if outer is self._frame:
                return
            if isinstance(outer, ast.If):
                yield outer.test, inner in outer.body
            else:
                yield from _header(outer)
            inner = outer

    def _condition(self, test: ast.AST, holds: bool) -> None:
        match test:
            case ast.UnaryOp(op=ast.Not()):
                self._condition(test.operand, not holds)
            case ast.BoolOp() if isinstance(test.op, ast.And) == holds:
                for part in test.values:
                    self._condition(part, holds)
            case ast.Call(args=[subject, *types]) if holds:
                name = self._module.qualified(test.func)
                if name == "torch.is_tensor":
                    self._add(subject, Clue(Kind.TENSOR))
                elif name == "builtins.isinstance" and types:
                    self._add(subject, Clue(annotated_kind(self._module, types[0])))
            case ast.Compare(ops=[op], comparators=[right]):
                self._comparison(test.left, type(op) if holds else _OPPOSITE.get(type(op)), right)
                if isinstance(op, ast.IsNot if holds else ast.Is) and clues.constant(right) is None:
                    self._add(test.left, Clue(Kind.ANY & ~Kind.NONE))

    def _comparison(self, left: ast.expr, op: type | None, right: ast.expr) -> None:
        if op in (ast.Gt, ast.GtE):
            self.orderings.append((left, right, _MARGINS[op]))
        elif op in (ast.Lt, ast.LtE):
            self.orderings.append((right, left, _MARGINS[op]))
        elif op is ast.Eq:
            subject, rank = clues.rank_owner(left), clues.constant(right)
            if subject and type(rank) is int:
                self._add(subject, Clue(rank=rank))


def unconditional(root: ast.AST) -> Iterator[ast.AST]:
    """The parts of an expression or simple statement that are evaluated whenever it is."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.IfExp):
            stack.append(node.test)
        elif isinstance(node, ast.BoolOp):
            stack.append(node.values[0])
        elif isinstance(node, Comprehension):
            stack.append(node.generators[0].iter)
        elif not isinstance(node, ast.Lambda):
            stack += ast.iter_child_nodes(node)


def _header(node: ast.AST) -> list[_Certain]:
    """The part of a statement that runs whenever it is reached."""
    if isinstance(node, ast.If | ast.While):
        return [(node.test, None)]
    if isinstance(node, ast.For):
        return [(node.iter, None)]
    simple = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return
    return [(node, None)] if isinstance(node, simple) else []


def _passed(statement: ast.stmt) -> list[_Certain]:
    """What is certain once the statement after this one is reached."""
    if isinstance(statement, ast.Assert):
        return [(statement.test, True)]
    if isinstance(statement, ast.If) and isinstance(statement.body[-1], _JUMPS):
        return [(statement.test, False)]
    return _header(statement)


def _type_tested(nodes: list[ast.AST]) -> set[str]:
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    return {ast.unparse(call.args[0]) for call in calls if _last_name(call.func) in _TYPE_TESTS}


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
