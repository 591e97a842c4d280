"""Which scope each name belongs to, from one walk over a file."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: Scope | None
    # The nodes that bind each name: a `Name`, `arg`, `alias`, definition, handler or pattern.
    bindings: dict[str, list[ast.AST]] = field(default_factory=dict)
    global_names: set[str] = field(default_factory=set)
    nonlocal_names: set[str] = field(default_factory=set)

    @property
    def frame(self) -> Scope:
        """The scope whose statements run this one: comprehensions run in line."""
        scope = self
        while isinstance(scope.node, Comprehension) and scope.parent:
            scope = scope.parent
        return scope

    def owner(self, name: str) -> Scope | None:
        """The scope that binds a name as seen from here, or None for a builtin."""
        scope: Scope | None = self
        only_global = False
        while scope:
            only_global = only_global or name in scope.global_names
            hidden = scope is not self and isinstance(scope.node, ast.ClassDef)
            if name in scope.bindings and not hidden and not (only_global and scope.parent):
                return scope
            scope = scope.parent
        return None


class Index:
    """Every node's parent and scope, and the nodes of each type in source order."""

    def __init__(self, tree: ast.Module) -> None:
        self.top = Scope(tree, None)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.scope_of: dict[ast.AST, Scope] = {tree: self.top}
        self.opened_by: dict[ast.AST, Scope] = {tree: self.top}
        self.by_type: dict[type, list[ast.AST]] = defaultdict(list)
        self._walk(tree)
        for node, name in self._binders():
            self._bind(node, name)
        for scope in self.opened_by.values():
            self._hand_over_nonlocals(scope)

    def _walk(self, tree: ast.Module) -> None:
        # Iterative, since a long chain of operators is a deep tree.
        stack: list[ast.AST] = [tree]
        scope_of, parents = self.scope_of, self.parents
        while stack:
            node = stack.pop()
            self.by_type[type(node)].append(node)
            scope = scope_of[node]
            if type(node) in _OPENS_SCOPE:
                scope = self._open(node, scope)
            children: list[ast.AST] = []
            for name in node._fields:
                value = getattr(node, name, None)
                if type(value) is list:
                    children += value
                elif name not in _SHARED_FIELDS:
                    children.append(value)  # type: ignore[arg-type]
            for child in reversed(children):
                if isinstance(child, ast.AST):
                    parents[child] = node
                    scope_of.setdefault(child, scope)
                    stack.append(child)

    def _open(self, node: ast.AST, outer: Scope) -> Scope:
        for part in evaluated_outside(node):
            self.scope_of[part] = outer
        scope = self.opened_by[node] = Scope(node, outer)
        return scope

    def _binders(self) -> Iterator[tuple[ast.AST, str]]:
        for kind in (ast.Global, ast.Nonlocal):
            for node in self.by_type[kind]:
                scope = self.scope_of[node]
                names = scope.global_names if kind is ast.Global else scope.nonlocal_names
                names.update(node.names)  # type: ignore[attr-defined]
        for binder in _BINDERS:
            for node in self.by_type[binder]:
                if name := bound_name(node):
                    yield node, name

    def _bind(self, node: ast.AST, name: str) -> None:
        scope, parent = self.scope_of[node], self.parents[node]
        if isinstance(parent, ast.NamedExpr):
            scope = scope.frame
        if name in scope.global_names:
            scope = self.top
        scope.bindings.setdefault(name, []).append(node)

    @staticmethod
    def _hand_over_nonlocals(scope: Scope) -> None:
        for name in scope.nonlocal_names:
            nodes = scope.bindings.pop(name, [])
            if owner := scope.owner(name):
                owner.bindings[name] += nodes


def bound_name(node: ast.AST) -> str | None:
    """The name that a node binds or deletes, if any."""
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.MatchMapping):
        return node.rest
    return getattr(node, "name", None)


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    rest = (arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
    return [*arguments.posonlyargs, *arguments.args, *filter(None, rest)]


def evaluated_outside(node: ast.AST) -> list[ast.expr]:
    """The parts of a definition or comprehension that belong to the scope around it."""
    if isinstance(node, Comprehension):
        return [node.generators[0].iter]
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)]
    assert isinstance(node, FunctionNode | ast.Lambda)
    parts = [*node.args.defaults, *node.args.kw_defaults]
    if not isinstance(node, ast.Lambda):
        parts += [*node.decorator_list, node.returns]
        parts += [parameter.annotation for parameter in parameters(node.args)]
    return [part for part in parts if part]


_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OPENS_SCOPE = {*_DEFINITIONS, ast.Lambda, *Comprehension.__args__}
_PATTERNS = (ast.MatchAs, ast.MatchStar, ast.MatchMapping)
_BINDERS = (ast.alias, ast.arg, ast.Name, ast.ExceptHandler, *_DEFINITIONS, *_PATTERNS)
# The parser shares one node between all uses of `Load` or `Add`, so they have no one parent.
_SHARED_FIELDS = {"ctx", "op"}
