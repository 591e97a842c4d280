"""Where the layers in a plain container are also registered with the module, and by what name."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from rewriter.analysis.classes import owner_of_self
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    Unfixable,
    local_definitions,
    self_attribute,
)
from rewriter.source.text import Span

HOLDERS = [f"torch.nn.{name}" for name in "ModuleDict ModuleList ParameterList Sequential".split()]
_REGISTERING = "__setattr__ add_module register_buffer register_module register_parameter".split()


@dataclass(frozen=True)
class Registration:
    """A statement such as `self.add_module(name, value)` or `setattr(self, name, value)`."""

    statement: ast.stmt
    name: ast.expr
    value: ast.expr
    key: ast.expr | None = None  # Of the element, where it is in a dict.

    @classmethod
    def at(
        cls, module: Module, statement: ast.AST, key: ast.expr | None = None
    ) -> Registration | None:
        if not isinstance(statement, ast.Expr):
            return None
        match statement.value:
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, name, value]):
                is_own = owner_of_self(module, owner) is not None
            case ast.Call(func=function, args=[name, value, *_]):
                is_own = self_attribute(module, function) in _REGISTERING
            case _:
                return None
        return cls(statement, name, value, key) if is_own else None

    def name_span(self, members: Members, at: ast.expr) -> Span:
        """Where the name is written, to be evaluated again at another place. Raises `Unfixable`."""
        module = members.module
        if not all(_is_same_at(members, node, at) for node in ast.walk(self.name)):
            raise Unfixable("the name under which an element is registered cannot be repeated")
        if not _varies_with_loops(module, self.name):
            raise Unfixable("several elements are registered under one name")
        return module.source.span(self.name)


def registration_of(members: Members, element: ast.expr) -> Registration | None:
    """The statement beside a variable's use as an element, which registers the same object."""
    module = members.module
    definitions = local_definitions(module, element)
    for use in module.uses(definitions[0]) if definitions else ():
        found = Registration.at(module, module.statement(use))
        if found and found.value is use and local_definitions(module, use) == definitions:
            beside = found.statement in module.block(module.statement(element))
            if beside and members.holds(module, element) is not Holds.PLAIN:
                return found
    return None


def looked_up_name(members: Members, element: ast.expr) -> ast.expr | None:
    """The `name` of `getattr(self, name)`, in a class that registers under computed names."""
    match element:
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, name]) if members.stores(""):
            return name if owner_of_self(members.module, owner) else None
    return None


def holder_of(module: Module, container: ast.expr) -> ast.Attribute | None:
    """The `self.all` of `self.all = nn.ModuleList(container)` or `nn.Sequential(*container)`."""
    match module.statement(container):
        case ast.Assign(
            targets=[ast.Attribute() as target],
            value=ast.Call(func=kind, args=[argument], keywords=[]),
        ):
            is_whole = container is (
                argument.value if isinstance(argument, ast.Starred) else argument
            )
            if is_whole and self_attribute(module, target) and module.qualified(kind) in HOLDERS:
                return target
    return None


def registration_in_loop(module: Module, container: ast.expr) -> Registration | None:
    """The statement of a loop over a container that registers each of its elements."""
    loop, text = module.statement(container), ast.unparse(container)
    if not isinstance(loop, ast.For):
        return None
    over, key = ast.unparse(loop.iter), None
    match loop.target:
        case ast.Tuple(elts=[_, ast.Name(id=element)]) if over.startswith(
            (f"enumerate({text})", f"enumerate({text},")
        ):
            pass
        case ast.Tuple(elts=[first, ast.Name(id=element)]) if over == f"{text}.items()":
            key = first
        case ast.Name(id=index) if over == f"range(len({text}))":
            element = f"{text}[{index}]"
        case _:
            return None
    found = filter(None, (Registration.at(module, statement, key) for statement in loop.body))
    exits = any(isinstance(node, ast.Break | ast.Continue | ast.Return) for node in ast.walk(loop))
    return None if exits else next((r for r in found if ast.unparse(r.value) == element), None)


def registration_after(module: Module, write: ast.expr, is_only: bool) -> Registration | None:
    """The statement that registers what the one before it has just put into a container."""
    statement, text = module.statement(write), ast.unparse(write)
    key: ast.expr | None = None
    loop, block = module.parent(statement), module.block(statement)
    match module.parent(write):
        case ast.Subscript(slice=key) as entry:
            elements = [ast.unparse(entry)]
        case ast.Attribute(attr="append"):
            elements = [f"{text}[-1]"]
            match loop:
                case ast.For(
                    target=ast.Name(id=index), iter=ast.Call(func=ast.Name(id="range"), args=[_])
                ):
                    elements += [f"{text}[{index}]"] if is_only else []
        case _:
            return None
    following = block[block.index(statement) + 1 :]
    found = Registration.at(module, following[0], key) if following else None
    return found if found and ast.unparse(found.value) in elements else None


def _is_same_at(members: Members, node: ast.AST, at: ast.expr) -> bool:
    """Whether one part of an expression has the same value at another place."""
    module = members.module
    match node:
        case ast.Name(id=variable):
            flow = module.flow(at)
            return flow.version(variable, node) is flow.version(variable, at)
        case ast.Call(func=ast.Name(id="len")):  # The container itself grows at the other place.
            return node.lineno <= at.lineno
        case ast.Call(func=ast.Name(id=how) | ast.Attribute(attr=how)):
            return how in ("format", "lower", "replace", "str")
        case ast.Attribute() if name := self_attribute(module, node):
            is_counted = ast.unparse(module.parent(node)).startswith("len(")
            return is_counted or len(members.stores(name)) == 1
    return not isinstance(node, ast.Call | ast.NamedExpr)


def _varies_with_loops(module: Module, name: ast.expr) -> bool:
    """Whether a computed name depends on every loop around it, or on a running count."""
    binders: set[ast.AST] = set()
    queue = [name]
    while queue:
        for node in ast.walk(queue.pop()):
            if isinstance(node, ast.Call) and module.qualified(node.func) == "builtins.len":
                return True
            fresh = [d for d in local_definitions(module, node) if d.binder not in binders]
            binders.update(definition.binder for definition in fresh)
            queue += filter(None, (definition.assigned for definition in fresh))
    loops = (node for node in module.ancestors(name) if isinstance(node, ast.For | ast.While))
    return any(isinstance(node, ast.AugAssign) for node in binders) or binders.issuperset(loops)
