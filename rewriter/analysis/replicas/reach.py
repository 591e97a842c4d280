"""Whether code touches anything of which a replica has its own copy."""

from __future__ import annotations

import ast

from rewriter.analysis.classes import Class, Method, owner_of_self
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.layers import is_weightless, layer_name
from rewriter.analysis.replicas.members import Holds, Members, call_of, value_of
from rewriter.analysis.torch_api import TENSOR_ONLY_METHODS


def method_reaches_state(members: Members, name: str) -> bool:
    """Over all versions of a method. One that only a subclass out of sight defines counts."""
    methods = [method for method in members.methods(name) if not _is_stub(method)]
    return not methods or any(
        method.receiver and reaches_state(members, method.owner.module, method.node)
        for method in methods
    )


def reaches_state(
    members: Members, module: Module, code: ast.AST, into_children: bool = True
) -> bool:
    """Whether code, or a method that it names, reads a child, a parameter or a buffer."""
    queue, seen = [(module, code)], {code}
    while queue:
        module, code = queue.pop()
        for node in ast.walk(code):
            if isinstance(node, ast.Name) and node.id == "super":
                return True
            if not isinstance(node, ast.Name) or not owner_of_self(module, node):
                continue
            read = module.parent(node)
            if not isinstance(read, ast.Attribute):
                return True
            methods = members.methods(read.attr)
            if not methods and _is_state(members, module, read, into_children):
                return True
            fresh = [method for method in methods if method.node not in seen]
            seen.update(method.node for method in fresh)
            queue += [(method.owner.module, method.node) for method in fresh]
    return False


def _is_state(members: Members, module: Module, read: ast.Attribute, into_children: bool) -> bool:
    holds, use = members.attribute_holds(read.attr), module.parent(read)
    made = members.child_class(read.attr)
    if holds is Holds.PLAIN or is_weightless(layer_name(made)) or isinstance(read.ctx, ast.Store):
        return False
    if isinstance(use, ast.Attribute) and into_children and not layer_name(made):
        return _member_may_be_state(module, use.attr)
    if holds is Holds.REGISTERED or call_of(module, read):
        return True
    # An argument that is only kept, and never called or looked into, is taken for a setting.
    values = [value_of(store) for store in members.stores(read.attr)]
    kept = bool(values) and all(isinstance(value, ast.Name) for value in values)
    return not kept or isinstance(use, ast.Attribute | ast.Subscript | ast.For)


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
