"""One parsed file, and the questions about names that every rule asks of it."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from rewriter.analysis.flow import Definition, Flow, Version, definitions
from rewriter.analysis.scopes import FunctionNode, Index, Scope, bound_name
from rewriter.source.text import Located, Source

if TYPE_CHECKING:
    from rewriter.analysis.classes import Class
    from rewriter.analysis.project import Project

_Node = TypeVar("_Node", bound=ast.AST)
_Located = TypeVar("_Located", bound=Located)
# `from numpy import *` and its like bring their own versions of these.
_OFTEN_SHADOWED = {"abs", "all", "any", "bool", "max", "min", "pow", "round", "sum"}
# What these mean where they can only have come from a star import.
_CONVENTIONAL = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "np": "numpy"}


class Module:
    """Everything but the parse is worked out on first use, and shared by all rules."""

    def __init__(self, source: Source, project: Project) -> None:
        self.source, self.project = source, project
        with warnings.catch_warnings():  # Invalid escapes in users' strings are not our business.
            warnings.simplefilter("ignore")
            self.tree = ast.parse(source.text)
        self.focus: Located | None = None
        self.classes: dict[ast.ClassDef, Class] = {}
        self._flows: dict[Scope, Flow] = {}

    @cached_property
    def index(self) -> Index:
        return Index(self.tree)

    def nodes(self, kind: type[_Node]) -> list[_Node]:
        """All nodes of exactly this type, in source order."""
        return self.index.by_type[kind]  # type: ignore[return-value]

    def examine(self, nodes: Iterable[_Located]) -> Iterator[_Located]:
        """Iterate over a rule's candidates, so that a crash can be reported with its line."""
        for node in nodes:
            self.focus = node
            yield node

    def parent(self, node: ast.AST) -> ast.AST:
        return self.index.parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        parents = self.index.parents
        while node in parents:
            node = parents[node]
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        """The innermost statement that is or holds the node."""
        while not isinstance(node, ast.stmt):
            node = self.parent(node)
        return node

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        """The list of statements that a statement is in."""
        parent = self.parent(statement)
        blocks = (getattr(parent, name, []) for name in ("body", "orelse", "finalbody"))
        return next(block for block in blocks if statement in block)

    def scope(self, node: ast.AST) -> Scope:
        """The scope in which the node is evaluated."""
        return self.index.scope_of[node]

    def function(self, node: ast.AST) -> FunctionNode | None:
        """The `def` that directly runs the node. None in a lambda, class body or module."""
        frame = self.scope(node).frame.node
        return frame if isinstance(frame, FunctionNode) else None

    def flow(self, node: ast.AST) -> Flow:
        """The data flow of the frame that runs the node."""
        frame = self.scope(node).frame
        if frame not in self._flows:
            self._flows[frame] = Flow(frame, self.index)
        return self._flows[frame]

    def version(self, name: ast.Name) -> Version:
        """What a read of a local name sees. None for other names, and where it is unbound."""
        return self.flow(name).reads.get(name)

    def reaching(self, name: ast.Name) -> list[Definition | None]:
        """The bindings that a read can see. None among them means unbound or a builtin.

        A name from an outer scope can have any of that scope's bindings.
        """
        flow, owner = self.flow(name), self.scope(name).owner(name.id)
        if owner is None:
            return [None]
        binders = owner.bindings[name.id]
        found = []
        if name in flow.reads:
            found = definitions(flow.reads[name])
            binders = [node for node in binders if self.scope(node).frame is not owner.frame]
        return found + [self.flow(node).definition_at.get(node) for node in binders]

    def uses(self, definition: Definition) -> list[ast.Name]:
        """The reads that can see a binding, those in nested functions included."""
        return self.flow(definition.node).uses(definition) + self.outside_reads(definition)

    def outside_reads(self, definition: Definition) -> list[ast.Name]:
        """Reads of the same variable from other frames, which can happen at any time."""
        scope = self.scope(definition.node)
        owner = scope.owner(definition.name)
        reads = self._reads_by_owner.get((owner, definition.name), [])
        return [read for read in reads if self.scope(read).frame is not scope.frame]

    @cached_property
    def _reads_by_owner(self) -> dict[tuple[Scope | None, str], list[ast.Name]]:
        reads: dict[tuple[Scope | None, str], list[ast.Name]] = {}
        for name in self.nodes(ast.Name):
            if isinstance(name.ctx, ast.Load):
                reads.setdefault((self.scope(name).owner(name.id), name.id), []).append(name)
        return reads

    def qualified(self, node: ast.expr) -> str | None:
        """The dotted name of an imported or builtin object: `torch.zeros`, `builtins.range`.

        A relative import keeps its leading dots.
        """
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        root = self.meaning(node.id, self.scope(node)) if isinstance(node, ast.Name) else None
        return root and ".".join([root, *reversed(attributes)])

    def meaning(self, name: str, scope: Scope) -> str | None:
        """The dotted name that a bare name stands for in a scope, if it has just one."""
        owner = scope.owner(name)
        if owner is None:
            starred = "*" in self.index.top.bindings
            if starred and name in _CONVENTIONAL:
                return _CONVENTIONAL[name]
            doubtful = starred and name in _OFTEN_SHADOWED
            return f"builtins.{name}" if hasattr(builtins, name) and not doubtful else None
        if not isinstance(owner.bindings[name][0], ast.alias):  # Imports are listed first.
            return None
        binders = [node for node in owner.bindings[name] if not self._is_import_fallback(node)]
        targets = {self.imported(n) if isinstance(n, ast.alias) else None for n in binders}
        return targets.pop() if len(targets) == 1 else None

    def _is_import_fallback(self, binder: ast.AST) -> bool:
        """Whether this is the `torch = None` under an `except ImportError`."""
        statement = self.parent(binder)
        if not isinstance(statement, ast.Assign) or not isinstance(statement.value, ast.Constant):
            return False
        return statement.value.value is None and isinstance(
            self.parent(statement), ast.excepthandler
        )

    def imported(self, alias: ast.alias) -> str:
        """The dotted name of what an import binds."""
        statement = self.parent(alias)
        if isinstance(statement, ast.ImportFrom):
            package = f"{statement.module}." if statement.module else ""
            return "." * statement.level + package + alias.name
        return alias.name if alias.asname else alias.name.partition(".")[0]

    def spelling(self, dotted: str, at: ast.AST) -> str | None:
        """The shortest way to write a dotted name at a node, with the imports that it sees."""
        scope = self.scope(at)
        names = {bound_name(alias) for alias in self.nodes(ast.alias) if self._runs(alias)}
        spellings = []
        for name in filter(None, {*names, *_CONVENTIONAL, dotted.removeprefix("builtins.")}):
            target = self.meaning(name, scope)
            if target and f"{dotted}.".startswith(f"{target}."):
                spellings.append(name + dotted.removeprefix(target))
        return min(spellings, key=lambda text: (len(text), text), default=None)

    def _runs(self, alias: ast.alias) -> bool:
        guard = self.parent(self.parent(alias))
        return not (isinstance(guard, ast.If) and "TYPE_CHECKING" in ast.unparse(guard.test))

    @cached_property
    def words(self) -> frozenset[str]:
        """Every word in the file, those in strings and comments included."""
        return frozenset(re.findall(r"\w+", self.source.text))

    def visible_names(self, at: ast.AST) -> set[str]:
        """Names that a new variable at this node must not take."""
        frame = self.scope(at).frame
        taken = {*keyword.kwlist, *dir(builtins)}
        for node in ast.walk(frame.node):
            if name := node.id if isinstance(node, ast.Name) else bound_name(node):
                taken.add(name)
        scope: Scope | None = frame
        while scope:
            taken.update(scope.bindings)
            scope = scope.parent
        return taken
