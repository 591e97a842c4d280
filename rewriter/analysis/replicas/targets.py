"""What a stored callable is, and how a method of the class can name the same thing."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis.classes import Class, owner_of_self
from rewriter.analysis.flow import definitions
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    Unfixable,
    is_property,
    local_definitions,
    self_attribute,
)
from rewriter.analysis.replicas.reach import method_reaches_state, reaches_state
from rewriter.analysis.replicas.uses import LIBRARIES, How, Use, uses_of

Closure = ast.Lambda | ast.FunctionDef
_REPEATING = ast.For | ast.While | ast.FunctionDef
_CHANGING = ("add_module", "append", "extend", "insert", "pop", "update")


class Kind(enum.Enum):
    METHOD = enum.auto()  # `self.name`, or a method of a child
    LOOKUP = enum.auto()  # `getattr(self, name)`
    CLOSURE = enum.auto()  # A lambda or a nested function
    PARTIAL = enum.auto()
    WRAPPED = enum.auto()  # Any other call that is given one of the above
    FUNCTION = enum.auto()  # A global, which means the same in every method
    NONE = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Target:
    node: ast.expr
    kind: Kind
    bound: bool = False  # It leads to the weights of the module that stored it.


class Targets:
    """Questions about expressions in the methods of one class."""

    def __init__(self, members: Members) -> None:
        self.members, self.module = members, members.module
        self._open: set[ast.AST] = set()

    def of(self, node: ast.expr) -> Target:
        members, module = self.members, self.module
        if isinstance(node, ast.Constant) and node.value is None:
            return Target(node, Kind.NONE)
        if closures := self.closures(node):
            return Target(node, Kind.CLOSURE, any(map(self._closure_is_bound, closures)))
        if (name := self_attribute(module, node)) and members.is_method(name):
            return Target(node, Kind.METHOD, method_reaches_state(members, name))
        if isinstance(node, ast.Attribute) and self._is_child_method(node):
            return Target(node, Kind.METHOD, self._child_method_is_bound(node))
        if isinstance(node, ast.Call):
            return self._of_call(node)
        is_function = self._is_global(node) and members.holds(module, node) is Holds.PLAIN
        return Target(node, Kind.FUNCTION if is_function else Kind.OTHER)

    def _of_call(self, call: ast.Call) -> Target:
        name = self.module.qualified(call.func)
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name == "builtins.getattr" and len(call.args) > 1:
            bound = self._lookup_is_bound(call.args[0], call.args[1])
            return Target(call, Kind.OTHER) if bound is None else Target(call, Kind.LOOKUP, bound)
        if name in ("functools.partial", "types.MethodType") and call.args:
            bound = any(self.of(a).bound or self.is_state(a) for a in arguments)
            return Target(call, Kind.PARTIAL if bound else Kind.OTHER, bound)
        own = self_attribute(self.module, call.func) or (name or "").startswith("builtins.")
        bound = not own and any(self.of(argument).bound for argument in arguments)
        return Target(call, Kind.WRAPPED if bound else Kind.OTHER, bound)

    def closures(self, node: ast.expr) -> list[Closure]:
        """The lambda itself, or the nested functions if a name can be nothing else."""
        if isinstance(node, ast.Lambda):
            return [node]
        binders = [definition.node for definition in local_definitions(self.module, node)]
        found: list[Closure] = [b for b in binders if isinstance(b, ast.FunctionDef)]
        return found if len(found) == len(binders) else []

    def captured(self, closure: ast.AST) -> list[ast.Name]:
        """The closure's reads of the variables around it, `self` aside."""
        inside = set(ast.walk(closure))
        return [
            node
            for node in ast.walk(closure)
            if isinstance(node, ast.Name)
            and (scope := self.module.scope(node).owner(node.id))
            and scope.parent
            and scope.node not in inside
            and not owner_of_self(self.module, node)
        ]

    def is_settled(self, name: ast.Name, at: ast.expr | ast.stmt) -> bool:
        """Whether a captured variable is a setting that has its last value by some point."""
        module = self.module
        if module.scope(name).owner(name.id) is not module.scope(at):
            return False
        if None in definitions(module.flow(at).version(name.id, at)):
            return False
        binders = module.scope(at).bindings[name.id]
        if any(getattr(binder, "lineno", 0) >= at.lineno for binder in binders):
            return False
        in_loop = any(isinstance(node, ast.For | ast.While) for node in module.ancestors(at))
        shared = any(module.scope(binder).frame is not module.scope(at) for binder in binders)
        return not in_loop and not shared and self.members.holds(module, name) is Holds.PLAIN

    def _closure_is_bound(self, closure: Closure) -> bool:
        if closure in self._open:
            return False
        self._open.add(closure)
        bound = reaches_state(self.members, self.module, closure) or any(
            self.is_state(name) or self.of(self.alias(name)).bound
            for name in self.captured(closure)
        )
        self._open.remove(closure)
        return bound

    def alias(self, node: ast.expr, surely_child: bool = True) -> ast.expr:
        """The `self.name` that a variable is known to equal, or else the node itself."""
        match local_definitions(self.module, node):
            case [definition] if definition.assigned and self._is_own(definition.assigned):
                return definition.assigned
            case [definition]:
                statements = [
                    definition.binder,
                    *map(self.module.parent, self.module.uses(definition)),
                ]
                for target in self._stores_in(statements, definition.node):
                    if not surely_child or self.members.may_be_registered(target.attr):
                        return target
        return node

    def _stores_in(self, statements: list[ast.AST], binder: ast.AST) -> Iterator[ast.Attribute]:
        """The attributes that those statements set, if they run whenever the binder does."""
        module = self.module
        for statement in statements:
            if isinstance(statement, ast.Assign) and (
                isinstance(module.parent(statement), ast.FunctionDef)
                or statement in module.block(module.statement(binder))
            ):
                targets = (t for t in statement.targets if isinstance(t, ast.Attribute))
                yield from (target for target in targets if self_attribute(module, target))

    def _is_own(self, node: ast.expr) -> bool:
        root = _root(node)
        name = self_attribute(self.module, root) if root else None
        return name is not None and (
            self.members.may_be_registered(name) or self.members.is_method(name)
        )

    def is_state(self, node: ast.expr) -> bool:
        """Whether it is the module itself, or a child, parameter or buffer at any depth."""
        if owner_of_self(self.module, node):
            return True
        node = self.alias(node)
        if name := self_attribute(self.module, node):
            return self.members.may_be_registered(name)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant | ast.UnaryOp):
            return self.is_state(node.value)
        if not isinstance(node, ast.Attribute) or not self.is_state(node.value):
            return False
        child = self.members_of(node.value)
        registered = child and child.attribute_holds(node.attr) is Holds.REGISTERED
        return bool(registered) or node.attr in ("weight", "bias")

    def members_of(self, node: ast.expr) -> Members | None:
        """Those of the module itself, or of a child whose class the project defines."""
        if owner_of_self(self.module, node):
            return self.members
        node = self.alias(node)
        parent = self.members_of(node.value) if isinstance(node, ast.Attribute) else None
        cls = parent.child_class(node.attr) if parent and isinstance(node, ast.Attribute) else None
        return Members(cls, cls.lineage) if isinstance(cls, Class) and cls.is_module else None

    def _is_child_method(self, node: ast.Attribute) -> bool:
        if owner_of_self(self.module, node.value):
            return False
        if child := self.members_of(node.value):
            return bool(child.methods(node.attr)) and child.is_method(node.attr)
        # On a class that is out of sight, another name can be a layer, as `vgg.features` is.
        if node.attr.startswith(("forward", "__call__")):
            return self.is_state(node.value)
        name = self_attribute(self.module, self.alias(node.value, surely_child=False))
        if (
            not name
            or self.members.attribute_holds(name) is Holds.PLAIN
            or self.members.child_class(name)
        ):
            return False
        classes = [Class.at(self.module, other) for other in self.module.nodes(ast.ClassDef)]
        having = [cls for cls in classes if node.attr in cls.methods or node.attr in cls.stores]
        having = [cls for cls in having if cls != self.members.cls]
        return bool(having) and all(
            cls.is_module and Members(cls, cls.lineage).is_method(node.attr) for cls in having
        )

    def _child_method_is_bound(self, node: ast.Attribute) -> bool:
        child = self.members_of(node.value)
        return child is None or method_reaches_state(child, node.attr)

    def _lookup_is_bound(self, receiver: ast.expr, name: ast.expr) -> bool | None:
        """None unless `getattr(receiver, name)` gives a method, and never a layer."""
        members = self.members_of(receiver)
        if members is None:
            return None
        fits = re.compile(self._pattern(name)).fullmatch
        methods = {
            method.node.name
            for method in members.all_methods()
            if fits(method.node.name) and not is_property(method)
            if method.node.name != "forward" and not method.node.name.endswith("__")
        }
        layers = {
            attribute
            for cls in members.relatives
            for attribute, stores in cls.stores.items()
            if fits(attribute) and attribute and members.may_be_registered(attribute)
            if not any(store.value and name in ast.walk(store.value) for store in stores)
        }
        # Where the name fits both kinds, go by what the class has no other way to reach.
        if layers and (
            not all(_is_read(members, n) for n in layers)
            or all(_is_read(members, n) for n in methods)
        ):
            return None
        if not methods or members.stores(""):
            return None
        return any(method_reaches_state(members, method) for method in methods)

    def _pattern(self, name: ast.expr) -> str:
        """A regular expression for the strings that an expression can give."""
        match name:
            case ast.Constant(value=str(text)):
                return re.escape(text)
            case ast.BinOp(op=ast.Add()):
                return self._pattern(name.left) + self._pattern(name.right)
            case ast.JoinedStr():
                return "".join(map(self._pattern, name.values))
            case ast.IfExp():
                return f"(?:{self._pattern(name.body)}|{self._pattern(name.orelse)})"
            case (
                ast.BinOp(op=ast.Mod(), left=ast.Constant(value=str(text)))
                | ast.Call(func=ast.Attribute(value=ast.Constant(value=str(text)), attr="format"))
            ):
                return ".*".join(map(re.escape, re.split(r"%\w|\{.*?\}", text)))
        match local_definitions(self.module, name):
            case [definition] if definition.assigned and definition.assigned.lineno < name.lineno:
                return self._pattern(definition.assigned)
        return ".*"

    def _is_global(self, node: ast.expr) -> bool:
        """Whether it names the same object from anywhere in the file, at any time."""
        module = self.module
        if isinstance(node, ast.Attribute):  # Not `config.scale`, which can be changed.
            library = (module.qualified(node) or "").partition(".")[0]
            resolved = any(module.project.resolve(module, part) for part in (node, node.value))
            root = _root(node)
            return bool(root and (library in LIBRARIES or resolved) and self._is_global(root.value))
        if not isinstance(node, ast.Name):
            return False
        scope = module.scope(node).owner(node.id)
        if scope is None or scope.parent:
            return scope is None
        binder, *others = scope.bindings[node.id]
        return not others and not any(isinstance(n, _REPEATING) for n in module.ancestors(binder))

    def spell(self, node: ast.expr) -> str | None:
        """Text that gives this object in any method, and on a replica the replica's own.

        Raises `Unfixable` for a child that may have been replaced by then.
        """
        text = self.module.source.segment(node)
        if owner_of_self(self.module, node) or self._is_global(node) or _is_literal(node):
            return text
        if not self.is_state(node) and self.of(self.alias(node)).kind is not Kind.METHOD:
            return None
        return self._path(node)

    def _path(self, node: ast.expr) -> str:
        alias = self.alias(node, surely_child=False)
        if isinstance(alias, ast.Attribute) and self_attribute(self.module, alias):
            self.require_fixed(alias)
            return f"self.{alias.attr}"
        if isinstance(alias, ast.Attribute):
            return f"{self._path(alias.value)}.{alias.attr}"
        assert isinstance(alias, ast.Subscript)
        if root := _root(alias):
            self.require_complete(root)
        return f"{self._path(alias.value)}[{self.module.source.segment(alias.slice)}]"

    def require_fixed(self, mention: ast.Attribute) -> None:
        """Raise `Unfixable` unless an attribute holds for good what it held at this mention."""
        members, name = self.members, mention.attr
        for use in uses_of(members, name):
            if use.how is How.ASSIGN and not self._comes_before(use, mention):
                raise Unfixable(f"{use.place} replaces `{name}`, and the old one would stay in use")

    def require_complete(self, mention: ast.Attribute) -> None:
        """Raise `Unfixable` if a container of layers can change after this mention."""
        for use in uses_of(self.members, mention.attr):
            parent = use.module.parent(use.node)
            assigns = isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load)
            if (assigns or getattr(parent, "attr", "") in _CHANGING) and not self._comes_before(
                use, mention
            ):
                raise Unfixable(f"{use.place} changes the layers in `{mention.attr}`")

    def _comes_before(self, use: Use, mention: ast.Attribute) -> bool:
        """Whether a use runs only during construction, and never after the mention."""
        members, method = self.members, use.method
        if method is None or use.owner not in members.cls.lineage or not members.builds(method):
            return False
        if method.node not in self.module.ancestors(mention):
            return use.owner != members.cls or len(members.stores(mention.attr)) == 1
        loops = (n for n in self.module.ancestors(use.node) if isinstance(n, ast.For | ast.While))
        return use.node.lineno <= mention.lineno and set(loops).isdisjoint(
            self.module.ancestors(mention)
        )


def _root(node: ast.expr) -> ast.Attribute | None:
    """The `a.b` at the start of `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            return node
        node = node.value
    return None


def _is_read(members: Members, name: str) -> bool:
    return any(isinstance(node.ctx, ast.Load) for _, node in members.mentions(name))


def _is_literal(node: ast.expr) -> bool:
    """Whether it is a constant that nothing can change."""
    parts = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.unaryop, ast.Load)
    return all(isinstance(part, parts) for part in ast.walk(node))
