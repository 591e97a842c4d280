"""Attributes that hold a callable bound to the module, and the choices that lead to it."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from rewriter.analysis.calls import bind, callers
from rewriter.analysis.classes import Class, Method, Store, owner_of_self
from rewriter.analysis.flow import Definition
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.containers import contents
from rewriter.analysis.replicas.members import (
    Members,
    assigned,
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
    is_none_implicitly: bool = False  # From `dict.get`, or a helper that returns nothing.
    obstacle: str | None = None  # Why the leaves cannot be replaced.
    helper_calls: Counter[ast.AST] = field(default_factory=Counter)  # By the helper.

    @property
    def members(self) -> Members:
        return self.targets.members

    @property
    def all_leaves(self) -> list[Target]:
        return list(dict.fromkeys(leaf for leaves in self.leaves.values() for leaf in leaves))

    @property
    def bound(self) -> list[Target]:
        return [leaf for leaf in self.all_leaves if leaf.bound]

    def is_made_once(self, leaf: ast.expr) -> bool:
        """Whether a leaf outside a store is evaluated only for the one that follows it."""
        module = self.members.module
        function = module.function(leaf)
        if function is None or any(
            isinstance(n, ast.For | ast.While) for n in module.ancestors(leaf)
        ):
            return False
        returned = isinstance(module.statement(leaf), ast.Return)
        return function.name == "__init__" or (returned and self.helper_calls[function] == 1)


def stored_methods(cls: Class) -> Iterator[Stored]:
    """The attributes to which a class's own methods assign something bound."""
    nearby = _Tracer(Targets(Members(cls, cls.lineage)))
    for name, stores in cls.stores.items():
        # Subclasses can change the answer, but the search for them is saved for likely cases.
        trails = (nearby.follow(value) for value in map(value_of, stores) if name and value)
        if any(trail.has_methods or any(map(_is_lookup, trail.leaves)) for trail in trails):
            stored = _Tracer(Targets(Members(cls, cls.family()))).stored(name, stores)
            if stored.bound:
                yield stored


def _is_lookup(leaf: Target) -> bool:
    return isinstance(leaf.node, ast.Call) and ast.unparse(leaf.node).startswith("getattr(self,")


@dataclass
class _Trail:
    """The way from a stored value back to its leaves."""

    leaves: list[Target] = field(default_factory=list)
    # What would carry strings in place of callables: a variable, a helper or a table on `self`.
    carriers: list[Definition | Method | str] = field(default_factory=list)
    setters: list[str] = field(default_factory=list)  # Methods that would be passed strings.
    is_none_implicitly: bool = False

    @property
    def has_methods(self) -> bool:
        return any(leaf.bound or leaf.kind in (Kind.METHOD, Kind.LOOKUP) for leaf in self.leaves)

    def add(self, other: _Trail) -> None:
        self.leaves += other.leaves
        self.carriers += other.carriers
        self.setters += other.setters
        self.is_none_implicitly |= other.is_none_implicitly


class _Tracer:
    def __init__(self, targets: Targets) -> None:
        self._targets, self._members, self._module = targets, targets.members, targets.module
        self._visited: set[ast.AST] = set()
        self._open: set[ast.AST] = set()

    def stored(self, name: str, stores: list[Store]) -> Stored:
        stored, whole = Stored(self._targets, name), _Trail()
        for store in stores:
            value = value_of(store)
            trail = self.follow(value) if value else _Trail()
            whole.add(trail)
            stored.leaves[store] = trail.leaves
            if not value or not assigned(self._module, store.node):
                stored.obstacle = f"`{store.method.node.name}` does more than assign it"
        stored.is_none_implicitly = whole.is_none_implicitly
        explicitly = any(leaf.kind is Kind.NONE for leaf in whole.leaves)
        stored.may_be_none = explicitly or whole.is_none_implicitly
        stored.helper_calls.update(c.node for c in whole.carriers if isinstance(c, Method))
        for carrier in whole.carriers if stored.bound else ():
            if shared := self._shared(carrier):
                stored.obstacle = f"it passes through `{shared}`, which has other uses"
        for setter in whole.setters:
            if len(self._members.methods(setter)) > 1:
                stored.obstacle = f"it passes through `{setter}`, which a subclass overrides"
        return stored

    def _shared(self, carrier: Definition | Method | str) -> str | None:
        """The carrier's name, if other code would notice that it carries strings."""
        module = self._module
        if isinstance(carrier, Method):
            name, sites = carrier.node.name, callers(module, carrier.node)
            ours = sites and all(site.node in self._visited for site in sites)
            return None if ours and len(self._members.methods(name)) == 1 else name
        reads: list[tuple[Module, ast.expr]]
        if isinstance(carrier, str):
            name, reads = carrier, [(u.module, u.node) for u in uses_of(self._members, carrier)]
        else:
            name, reads = carrier.name, [(module, use) for use in module.uses(carrier)]
            if len(getattr(carrier.binder, "targets", ())) > 1:
                return name
        return (
            None
            if all(read[1] in self._visited or _ignores_values(*read) for read in reads)
            else name
        )

    def follow(self, node: ast.expr) -> _Trail:
        trail = _Trail()
        if node in self._open:
            return trail
        self._open.add(node)
        self._visited.add(node)
        for source in self._sources(node, trail):
            trail.add(self.follow(source))
        self._open.remove(node)
        if trail.has_methods or (trail.leaves and isinstance(node, ast.IfExp | ast.BoolOp)):
            return trail
        return _Trail([self._targets.of(node)])  # Nothing behind it needs to change.

    def _sources(self, node: ast.expr, trail: _Trail) -> list[ast.expr]:
        """The expressions, one step back, whose value a node can have."""
        match node:
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.BoolOp(op=ast.Or()):
                return node.values
            case ast.Name() if not self._targets.closures(node):
                return self._values(node, trail)
            case ast.Subscript(value=table) if not isinstance(node.slice, ast.Slice):
                return self._entries(table, trail)
            case ast.Call(func=ast.Attribute(value=table, attr="get"), args=[_, *default]):
                trail.is_none_implicitly = not default
                return entries + default if (entries := self._entries(table, trail)) else []
            case ast.Call(func=function) if name := self_attribute(self._module, function):
                return self._returned(name, trail)
        return []

    def _values(self, name: ast.Name, trail: _Trail) -> list[ast.expr]:
        values = []
        for definition in local_definitions(self._module, name):
            trail.carriers.append(definition)
            if definition.assigned:
                values.append(definition.assigned)
            else:
                trail.leaves.append(Target(name, Kind.OTHER))
                values += self._arguments(definition, trail)
        return values

    def _arguments(self, parameter: Definition, trail: _Trail) -> list[ast.expr]:
        """What the class's own calls of a setter pass for a parameter."""
        function, members = self._module.function(parameter.node), self._members
        if not isinstance(parameter.node, ast.arg) or not function or function.name == "__init__":
            return []
        own = (node for user, node in members.mentions(function.name) if user.owner == members.cls)
        calls = filter(None, (call_of(self._module, node) for node in own))
        passed = ((bind(call, function, True) or {}).get(parameter.name) for call in calls)
        trail.setters.append(function.name)
        return list(filter(None, passed))

    def _entries(self, table: ast.expr, trail: _Trail) -> list[ast.expr]:
        """The values in a display, or in the variable or attribute that is set to one."""
        self._visited.add(table)
        displays = [table]
        if isinstance(table, ast.Name):
            definitions = local_definitions(self._module, table)
            trail.carriers += definitions
            displays = [definition.assigned or table for definition in definitions]
        elif name := self_attribute(self._module, table):
            match self._members.stores(name):
                case [store] if store.method.owner == self._members.cls and store.value:
                    self._visited.add(store.node)
                    trail.carriers.append(name)
                    displays = [store.value]
        found = [contents(self._module, display) for display in displays]
        return (
            [entry for _, entries in found for entry in entries]
            if all(shape for shape, _ in found)
            else []
        )

    def _returned(self, name: str, trail: _Trail) -> list[ast.expr]:
        method = self._members.cls.methods.get(name)
        if method is None or not isinstance(function := method.node, ast.FunctionDef):
            return []
        returns = (node for node in ast.walk(function) if isinstance(node, ast.Return))
        values = [node.value for node in returns if self._module.function(node) is function]
        trail.carriers.append(method)
        trail.is_none_implicitly = not all(values) or _falls_through(function.body)
        return list(filter(None, values))


def _ignores_values(module: Module, use: ast.expr) -> bool:
    """Whether a use of a variable or table gives the same with strings in place of callables."""
    if classify(module, use) in (How.NONE_TEST, How.TRUTH_TEST):
        return True
    displays = [d.assigned for d in local_definitions(module, use)]
    if owner := owner_of_self(module, getattr(use, "value", use)):
        displays = [store.value for store in owner.stores.get(getattr(use, "attr", ""), [])]
    is_dict = bool(displays) and all(contents(module, d)[0] == "dict" for d in displays)
    match module.parent(use):
        case (
            ast.Compare(ops=[ast.In() | ast.NotIn()])
            | ast.Attribute(attr="keys")
            | ast.Call(
                func=ast.Name(id="list" | "sorted" | "tuple" | "set") | ast.Attribute(attr="join")
            )
        ) if is_dict:
            return True
        case ast.Call(func=ast.Name(id="len")):
            return True
    return any(isinstance(node, ast.Raise) for node in module.ancestors(use))


def _falls_through(block: list[ast.stmt]) -> bool:
    if block and isinstance(last := block[-1], ast.If):
        return _falls_through(last.body) or _falls_through(last.orelse)
    return not block or not isinstance(block[-1], ast.Return | ast.Raise)
