"""Attributes that hold a callable bound to the module, and the choices that lead to it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from rewriter.analysis.calls import bind, callers
from rewriter.analysis.classes import Class, Store
from rewriter.analysis.flow import Definition
from rewriter.analysis.replicas.members import (
    Members,
    call_of,
    local_definitions,
    self_attribute,
    value_of,
)
from rewriter.analysis.replicas.targets import Kind, Target, Targets
from rewriter.analysis.replicas.uses import How, classify, uses_of


@dataclass
class Stored:
    """One attribute, as the methods of one class set it.

    A leaf is an expression that the stored value can come from, through conditionals, variables,
    lookup tables and helpers. If a string replaces every leaf, the attribute holds that string.
    """

    targets: Targets
    name: str
    leaves: dict[Store, list[Target]] = field(default_factory=dict)
    may_be_none: bool = False
    obstacle: str | None = None  # Why the leaves cannot be replaced.

    @property
    def members(self) -> Members:
        return self.targets.members

    @property
    def all_leaves(self) -> list[Target]:
        return list(dict.fromkeys(leaf for leaves in self.leaves.values() for leaf in leaves))

    @property
    def bound(self) -> list[Target]:
        return [leaf for leaf in self.all_leaves if leaf.bound]


def stored_methods(cls: Class) -> Iterator[Stored]:
    """The attributes to which a class's own methods assign something bound."""
    nearby = Targets(Members(cls, cls.lineage))
    for name, stores in cls.stores.items():
        # Subclasses can change the answer, but the search for them is saved for likely cases.
        if name and any(_is_likely(nearby, store) for store in stores):
            stored = _Tracer(Targets(Members(cls, cls.family())), name).run(stores)
            if stored.bound:
                yield stored


def _is_likely(targets: Targets, store: Store) -> bool:
    leaves = _Tracer(targets, "").follow(value) if (value := value_of(store)) else []
    return any(
        leaf.bound or leaf.kind in (Kind.METHOD, Kind.LOOKUP) or _is_lookup(leaf.node)
        for leaf in leaves
    )


def _is_lookup(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id="self"), _]):
            return True
    return False


class _Tracer:
    def __init__(self, targets: Targets, name: str) -> None:
        self._targets, self._module = targets, targets.module
        self._stored = Stored(targets, name)
        self._visited: set[ast.AST] = set()
        self._open: set[ast.AST] = set()
        # What will carry strings in place of callables, and so must have no other use.
        self._variables: list[Definition] = []
        self._helpers: list[ast.FunctionDef] = []
        self._tables: list[str] = []

    def run(self, stores: list[Store]) -> Stored:
        stored, module = self._stored, self._module
        for store in stores:
            value = value_of(store)
            stored.leaves[store] = self.follow(value) if value else []
            statement = module.statement(store.node)
            chained = isinstance(statement, ast.Assign) and len(statement.targets) > 1
            if not value or chained or isinstance(store.node, ast.Call):
                stored.obstacle = (
                    f"`{store.method.node.name}` sets it by more than a plain assignment"
                )
        stored.may_be_none |= any(leaf.kind is Kind.NONE for leaf in stored.all_leaves)
        if stored.bound:
            self._check_carriers()
        return stored

    def _check_carriers(self) -> None:
        module = self._module
        for variable in self._variables:
            if any(
                use not in self._visited and not self._ignores_values(use)
                for use in module.uses(variable)
            ):
                self._stored.obstacle = f"it passes through `{variable.name}`, which has other uses"
        for table in self._tables:
            uses = uses_of(self._targets.members, table)
            if any(
                u.node not in self._visited
                and not (u.module is module and self._ignores_values(u.node))
                for u in uses
            ):
                self._stored.obstacle = f"it comes from `self.{table}`, which has other uses"
        for helper in self._helpers:
            sites = callers(module, helper)
            overridden = len(self._targets.members.methods(helper.name)) > 1
            if overridden or not sites or any(site.node not in self._visited for site in sites):
                self._stored.obstacle = f"it comes from `{helper.name}`, which has other uses"

    def _ignores_values(self, use: ast.expr) -> bool:
        """Whether a use of a variable gives the same with strings in place of callables."""
        module = self._module
        if classify(module, use) in (How.NONE_TEST, How.TRUTH_TEST):
            return True
        is_dict = all(_is_dict(d.assigned) for d in local_definitions(module, use))
        match module.parent(use):
            case ast.Compare(ops=[ast.In() | ast.NotIn()]) | ast.Attribute(attr="keys"):
                return is_dict
            case ast.Call(
                func=ast.Name(id="list" | "sorted" | "tuple" | "set") | ast.Attribute(attr="join")
            ):
                return is_dict
            case ast.Call(func=ast.Name(id="len")):
                return True
        return any(isinstance(node, ast.Raise) for node in module.ancestors(use))

    def follow(self, node: ast.expr) -> list[Target]:
        if node in self._open:
            return []
        self._open.add(node)
        self._visited.add(node)
        leaves = self._follow(node)
        self._open.remove(node)
        return leaves

    def _follow(self, node: ast.expr) -> list[Target]:
        if isinstance(node, ast.IfExp):
            return self.follow(node.body) + self.follow(node.orelse)
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
            return [leaf for value in node.values for leaf in self.follow(value)]
        marks = (
            len(self._variables),
            len(self._helpers),
            len(self._tables),
            self._stored.may_be_none,
            self._stored.obstacle,
        )
        leaves = [leaf for source in self._sources(node) for leaf in self.follow(source)]
        if any(leaf.bound or leaf.kind in (Kind.METHOD, Kind.LOOKUP) for leaf in leaves):
            return leaves
        # Nothing behind it needs to change, so it is a leaf itself.
        del self._variables[marks[0] :], self._helpers[marks[1] :], self._tables[marks[2] :]
        self._stored.may_be_none, self._stored.obstacle = marks[3:]
        return [self._targets.of(node)]

    def _sources(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Name() if not self._targets.closure(node):
                return self._values(node)
            case ast.Subscript(value=table) if not isinstance(node.slice, ast.Slice):
                return self._entries(table)
            case ast.Call(func=ast.Attribute(value=table, attr="get"), args=[_, *default]):
                self._stored.may_be_none |= not default
                return entries + default if (entries := self._entries(table)) else []
            case ast.Call(func=function) if name := self_attribute(self._module, function):
                return self._returned(name)
        return []

    def _values(self, name: ast.Name) -> list[ast.expr]:
        values = []
        for definition in local_definitions(self._module, name):
            self._variables.append(definition)
            if definition.assigned and len(getattr(definition.binder, "targets", [])) < 2:
                values.append(definition.assigned)
            else:
                self._stored.obstacle = f"`{name.id}` can hold something else as well"
                values += self._arguments(definition)
        return values

    def _arguments(self, parameter: Definition) -> list[ast.expr]:
        """What the class's own calls of a setter pass for a parameter."""
        function = self._module.function(parameter.node)
        if not isinstance(parameter.node, ast.arg) or not function or function.name == "__init__":
            return []
        members = self._targets.members
        mentions = (
            node for method, node in members.mentions(function.name) if method.owner == members.cls
        )
        calls = filter(None, (call_of(self._module, node) for node in mentions))
        passed = ((bind(call, function, True) or {}).get(parameter.name) for call in calls)
        return list(filter(None, passed))

    def _entries(self, table: ast.expr) -> list[ast.expr]:
        self._visited.add(table)
        match table:
            case ast.Dict() if all(table.keys):
                return table.values
            case ast.List() | ast.Tuple():
                return table.elts
            case ast.Call(keywords=keywords) if _is_dict(table):
                return [keyword.value for keyword in keywords]
            case ast.Attribute() if name := self_attribute(self._module, table):
                stores = self._targets.members.stores(name)
                if (
                    len(stores) == 1
                    and stores[0].method.owner == self._targets.members.cls
                    and stores[0].value
                ):
                    self._visited.add(stores[0].node)
                    self._tables.append(name)
                    return self._entries(stores[0].value) if _is_dict(stores[0].value) else []
            case ast.Name():
                tables = [
                    self._entries(v) if not isinstance(v, ast.Name) else []
                    for v in self._values(table)
                ]
                return [entry for entries in tables for entry in entries] if all(tables) else []
        return []

    def _returned(self, name: str) -> list[ast.expr]:
        method = self._targets.members.cls.methods.get(name)
        if method is None or not isinstance(method.node, ast.FunctionDef):
            return []
        self._helpers.append(method.node)
        returns = [
            node
            for node in ast.walk(method.node)
            if isinstance(node, ast.Return) and self._module.function(node) is method.node
        ]
        self._stored.may_be_none |= not all(r.value for r in returns) or _falls_through(
            method.node.body
        )
        return [node.value for node in returns if node.value]


def _is_dict(node: ast.expr | None) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return all(keyword.arg for keyword in keywords)
    return isinstance(node, ast.Dict)


def _falls_through(block: list[ast.stmt]) -> bool:
    if block and isinstance(last := block[-1], ast.If):
        return _falls_through(last.body) or _falls_through(last.orelse)
    return not block or not isinstance(block[-1], ast.Return | ast.Raise)
