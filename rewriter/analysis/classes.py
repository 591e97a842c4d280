"""Classes across the project: their bases, subclasses, methods and attributes."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import cached_property

from rewriter.analysis.module import Module
from rewriter.analysis.project import Symbol
from rewriter.analysis.scopes import FunctionNode

_OTHER_MODULE_BASES = ("LightningModule", "ScriptModule", "PreTrainedModel", "ModelMixin")
_FRAMEWORKS = ("torch.", "lightning.", "pytorch_lightning.", "transformers.", "diffusers.")


@dataclass(frozen=True)
class Method:
    owner: Class
    node: FunctionNode

    @property
    def decorators(self) -> list[str]:
        """Qualified names where they are known, else the text."""
        names = [d.func if isinstance(d, ast.Call) else d for d in self.node.decorator_list]
        return [self.owner.module.qualified(name) or ast.unparse(name) for name in names]

    @property
    def receiver(self) -> ast.arg | None:
        """The `self` parameter. None for a static or class method."""
        if {"builtins.staticmethod", "builtins.classmethod"} & set(self.decorators):
            return None
        return next(iter([*self.node.args.posonlyargs, *self.node.args.args]), None)


@dataclass(frozen=True)
class Store:
    """A place where a method sets or deletes an attribute of `self`."""

    method: Method
    node: ast.Attribute | ast.Call  # A call is `setattr`, `register_buffer` or one of its kin.
    value: ast.expr | None  # None unless it is a plain assignment or such a call.


@dataclass(frozen=True)
class Class:
    module: Module
    node: ast.ClassDef
    _bases: dict[Module | None, list[Class | str]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def at(cls, module: Module, node: ast.ClassDef) -> Class:
        """The one instance for a definition, so that what it works out is kept."""
        return module.classes.setdefault(node, cls(module, node))

    @classmethod
    def of(cls, symbol: Symbol | None) -> Class | None:
        if symbol and isinstance(symbol.node, ast.ClassDef):
            return cls.at(symbol.module, symbol.node)
        return None

    @property
    def bases(self) -> list[Class | str]:
        """The project's classes, and the qualified name or else the text of any other."""
        # A base in the file being fixed is another object after each edit.
        current = self.module.project.current
        if current not in self._bases:
            self._bases.clear()
            self._bases[current] = self._find_bases()
        return self._bases[current]

    def _find_bases(self) -> list[Class | str]:
        nodes = [
            base.value if isinstance(base, ast.Subscript) else base for base in self.node.bases
        ]
        return [
            Class.of(self.module.project.resolve(self.module, node))
            or self.module.qualified(node)
            or ast.unparse(node)
            for node in nodes
        ]

    @property
    def ancestry(self) -> list[Class | str]:
        """This class and all above it, each before its own bases."""
        order: list[Class | str] = []
        seen: set[Class | str] = set()

        def visit(entry: Class | str) -> None:
            if entry not in seen:
                seen.add(entry)
                for base in reversed(entry.bases) if isinstance(entry, Class) else ():
                    visit(base)
                order.append(entry)

        visit(self)
        return order[::-1]

    @property
    def lineage(self) -> list[Class]:
        """This class and the project's classes above it."""
        return [entry for entry in self.ancestry if isinstance(entry, Class)]

    @property
    def is_module(self) -> bool:
        """Whether it is known to derive from `torch.nn.Module`."""
        return any(_is_module_base(entry) for entry in self.ancestry if isinstance(entry, str))

    def subclasses(self) -> list[Class]:
        """Every class below this one in the project. Searches it, so can raise."""
        found, queue = [self], [self]
        while queue:
            parent = queue.pop()
            for module in self.module.project.mentioning(parent.node.name):
                for node in module.nodes(ast.ClassDef):
                    child = Class.at(module, node)
                    if child not in found and parent in child.bases:
                        found.append(child)
                        queue.append(child)
        return found[1:]

    def family(self) -> list[Class]:
        """Every class of the project whose methods can run on an instance of this one."""
        members = (self, *self.subclasses())
        return list(dict.fromkeys(entry for member in members for entry in member.lineage))

    @cached_property
    def methods(self) -> dict[str, Method]:
        """Those that this class defines itself."""
        return {n.name: Method(self, n) for n in self.node.body if isinstance(n, FunctionNode)}

    def find_method(self, name: str) -> Method | None:
        return next((entry.methods[name] for entry in self.lineage if name in entry.methods), None)

    @cached_property
    def stores(self) -> dict[str, list[Store]]:
        """Where this class's own methods set each attribute. Computed names are under ``""``."""
        stores: dict[str, list[Store]] = {}
        for method in self.methods.values():
            for node in ast.walk(method.node):
                if isinstance(node, ast.Attribute | ast.Call) and (found := self._stored(node)):
                    target, name, value = found
                    if owner_of_self(self.module, target) == self:
                        stores.setdefault(name, []).append(Store(method, node, value))
        return stores

    def _stored(
        self, node: ast.Attribute | ast.Call
    ) -> tuple[ast.expr, str, ast.expr | None] | None:
        """The object, attribute name and value of a store."""
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                parent = self.module.parent(node)
                plain = isinstance(parent, ast.Assign | ast.AnnAssign)
                return node.value, node.attr, parent.value if plain else None  # type: ignore[attr-defined]
            case ast.Call(func=ast.Name(id="setattr"), args=[target, name, *values]):
                pass
            case ast.Call(func=ast.Attribute(value=target, attr=how), args=[name, *values]):
                if how not in (
                    "register_buffer",
                    "register_parameter",
                    "register_module",
                    "add_module",
                ):
                    return None
            case _:
                return None
        text = name.value if isinstance(name, ast.Constant) and isinstance(name.value, str) else ""
        return target, text, next(iter(values), None)


def method_of(module: Module, function: ast.AST) -> Method | None:
    """The method that a `def` is, if it stands directly in a class."""
    if isinstance(function, FunctionNode) and isinstance(
        owner := module.parent(function), ast.ClassDef
    ):
        return Method(Class.at(module, owner), function)
    return None


def owner_of_self(module: Module, node: ast.expr) -> Class | None:
    """The class whose instance a name is, if it is a method's `self`, also within a closure."""
    if not isinstance(node, ast.Name) or not (scope := module.scope(node).owner(node.id)):
        return None
    method = method_of(module, scope.node)
    return method.owner if method and scope.bindings[node.id] == [method.receiver] else None


def _is_module_base(dotted: str) -> bool:
    name = dotted.rpartition(".")[2]
    if dotted.startswith("torch.nn."):
        return name not in ("Parameter", "Buffer") and not dotted.startswith("torch.nn.utils.")
    if dotted.startswith("mmengine.model."):
        return name in ("BaseModule", "BaseModel")
    return dotted.startswith(_FRAMEWORKS) and name in _OTHER_MODULE_BASES
