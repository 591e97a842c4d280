"""Whether code touches anything of which a replica has its own copy."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rewriter.analysis.classes import Class, Method, owner_of_self
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.layers import is_weightless, layer_name
from rewriter.analysis.replicas.members import Holds, Members, call_of, value_of
from rewriter.analysis.replicas.uses import is_condition
from rewriter.analysis.torch_api import TENSOR_ONLY_METHODS


def method_reaches_state(members: Members, name: str) -> bool:
    """Over all versions of a method. One that only a subclass out of sight defines counts."""
    methods = [method for method in members.methods(name) if not _is_stub(method)]
    return not methods or any(
        method.receiver and reaches_state(members, method.owner.module, method.node)
        for method in methods
    )


def reaches_state(members: Members, module: Module, code: ast.AST, search: bool = True) -> bool:
    """Whether code, or a method that it names, reads a child, a parameter or a buffer.

    With `search`, the project's classes decide on `self.child.name`, which otherwise counts.
    """
    doubtful = set()
    for user, read in _uses_of_self(members, module, code):
        if not isinstance(read, ast.Attribute):
            return True
        if not _may_be_state(members, user, read):
            continue
        use = user.parent(read)
        if (
            not search
            or not isinstance(use, ast.Attribute)
            or layer_name(members.child_class(read.attr))
        ):
            return True
        doubtful.add(use.attr)
    return any(_member_may_be_state(module, name) for name in sorted(doubtful))


def _uses_of_self(
    members: Members, module: Module, code: ast.AST
) -> Iterator[tuple[Module, ast.AST]]:
    """What holds each `self` or `super`, in code and in the methods that it names."""
    queue, seen = [(module, code)], {code}
    while queue:
        module, code = queue.pop()
        for node in ast.walk(code):
            if isinstance(node, ast.Name) and (node.id == "super" or owner_of_self(module, node)):
                use = module.parent(node)
                # `Base.name(self)` runs a method just as `self.name()` does.
                named = use.func if isinstance(use, ast.Call) and use.func is not node else use
                methods = members.methods(named.attr) if isinstance(named, ast.Attribute) else []
                if not methods and not _only_asks(module, use):
                    yield module, use
                queue += [(m.owner.module, m.node) for m in methods if m.node not in seen]
                seen.update(method.node for method in methods)


def _only_asks(module: Module, use: ast.AST) -> bool:
    """Whether a call that is given `self` has the same answer for a replica."""
    name = module.qualified(use.func) if isinstance(use, ast.Call) else None
    if name == "builtins.getattr":
        return is_condition(module, use)
    return name in ("builtins.hasattr", "builtins.isinstance", "builtins.type")


def _may_be_state(members: Members, module: Module, read: ast.Attribute) -> bool:
    holds, use = members.attribute_holds(read.attr), module.parent(read)
    if holds is Holds.PLAIN or isinstance(read.ctx, ast.Store) or is_condition(module, read):
        return False
    if read.attr in ("__class__", "_get_name"):
        return False
    if holds is Holds.REGISTERED:
        return not is_weightless(layer_name(members.child_class(read.attr)))
    # An argument that is only kept, and never called or looked into, is taken for a setting.
    values = [value_of(store) for store in members.stores(read.attr)]
    kept = bool(values) and all(isinstance(value, ast.Name) for value in values)
    opened = isinstance(use, ast.Attribute | ast.Subscript | ast.For | ast.comprehension)
    return not kept or opened or call_of(module, read) is not None


def _member_may_be_state(module: Module, name: str) -> bool:
    """For `self.child.name`, go by the project's modules that have such a member."""
    if name in ("forward", "weight", "bias") or name in dir(list) or name in TENSOR_ONLY_METHODS:
        return True
    classes = [
        Class.at(m, node) for m in module.project.mentioning(name) for node in m.nodes(ast.ClassDef)
    ]
    having = [
        cls for cls in classes if (name in cls.methods or name in cls.stores) and cls.is_module
    ]
    for cls in having:
        members = Members(cls, cls.lineage)
        if method := cls.methods.get(name):
            if _is_stub(method) or reaches_state(members, cls.module, method.node, False):
                return True
        elif members.may_be_registered(name):
            return True
    return not having


def _is_stub(method: Method) -> bool:
    """Whether the body only stands in for a subclass's."""
    return all(
        isinstance(statement, ast.Raise | ast.Pass)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
        for statement in method.node.body
    )
