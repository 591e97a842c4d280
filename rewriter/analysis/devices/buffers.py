"""Whether a plain tensor attribute can become a buffer with nothing else changing."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from rewriter.analysis.classes import Class, Store, owner_of_self
from rewriter.analysis.devices.groups import Group, groups
from rewriter.analysis.devices.program import Program, is_class_attribute
from rewriter.analysis.devices.spellings import last_name
from rewriter.analysis.devices.trace import Contact, Fate
from rewriter.analysis.devices.values import Role, Site
from rewriter.analysis.module import Module
from rewriter.analysis.project import UnreadableProject
from rewriter.analysis.scopes import FunctionNode

# Code that does these sees a new buffer, persistent or not.
_LISTS_BUFFERS = r"\.(named_)?buffers\(|\._buffers\b|\.to_empty\("
_CASTS = r"\.(double|float|half|type|type_as)\(|dtype|torch\.(b?float|double|half)"


@dataclass(frozen=True)
class Buffer:
    statement: ast.Assign
    target: ast.Attribute
    cast_matters: bool  # After `model.half()`, results that work today would differ.


def buffers_for(module: Module, group: Group) -> list[Buffer]:
    """All attributes of a group as buffers, or none if that would not suit one of them."""
    reads = {last_name(site.node): site for site in group.sites if site.role is Role.ATTRIBUTE}
    try:
        found = [_buffer(module, site, set(reads)) for site in reads.values()]
    except UnreadableProject:
        return []
    return list(filter(None, found)) if all(found) else []


def _buffer(module: Module, read: Site, together: set[str]) -> Buffer | None:
    node, program = read.node, read.frame.program
    if not isinstance(node, ast.Attribute) or not (
        cls := owner_of_self(read.frame.module, node.value)
    ):
        return None
    family = cls.family()
    stores = [s for member in family for s in member.stores.get(node.attr, []) if not _is_update(s)]
    if (
        len(stores) != 1
        or not _can_register(module, stores[0])
        or is_class_attribute(family, node.attr)
    ):
        return None
    uses = _uses(program, family, node.attr)
    if uses is None or not all(_suits_buffer(group, together) for group in uses):
        return None
    target, statement = stores[0].node, module.statement(stores[0].node)
    assert isinstance(statement, ast.Assign) and isinstance(target, ast.Attribute)
    value = program.run(module, stores[0].method.node).values[statement.value]
    return Buffer(statement, target, not (value.integral or all(map(_takes_models_dtype, uses))))


def _is_update(store: Store) -> bool:
    return isinstance(store.method.owner.module.parent(store.node), ast.AugAssign)


def _can_register(module: Module, store: Store) -> bool:
    """Whether this is a lone assignment that runs once, after `Module.__init__`."""
    function = store.method.node
    owner = store.method.owner
    if owner.module is not module or not owner.is_module or function.name != "__init__":
        return False
    if "requires_grad" in module.source.segment(function):
        return False  # A moved buffer is no longer a leaf.
    statement = module.parent(store.node)
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return False
    repeats = any(isinstance(node, ast.For | ast.While) for node in module.ancestors(statement))
    earlier = (
        module.source.segment(other) for other in function.body if other.lineno < statement.lineno
    )
    return not repeats and any(".__init__(" in text for text in earlier)


def _uses(program: Program, family: list[Class], name: str) -> list[Group] | None:
    """Each group that the attribute is read into. None if code outside the classes may read it."""
    project = family[0].module.project
    if project.contains(_LISTS_BUFFERS):
        return None
    readers: dict[FunctionNode, Module] = {}
    for user in project.mentioning(name):
        if any(constant.value == name for constant in user.nodes(ast.Constant)):
            return None
        for node in (node for node in user.nodes(ast.Attribute) if node.attr == name):
            owner, function = owner_of_self(user, node.value), user.function(node)
            if owner is None and not user.qualified(node):
                return None
            if owner in family:
                if function is None:
                    return None
                readers[function] = user
    return [
        group
        for function, user in readers.items()
        if function.name != "__init__"
        for group in groups(program.run(user, function))
        if any(last_name(site.node) == name for site in group.sites)
    ]


def _suits_buffer(group: Group, together: set[str]) -> bool:
    """Whether this use still works, and gives the same, with the attribute on the GPU."""
    if any(last_name(site.node) not in together for site in group.sites):
        return False  # It is combined with tensors that would stay on the CPU.
    return Fate.HOST not in group.fates and (group.raises or group.fates <= {Fate.MOVED})


def _takes_models_dtype(group: Group) -> bool:
    """Whether a use needs the tensor in the dtype of the input, which is that of the model."""
    meetings = [meeting for meeting in group.meetings if meeting.contact is not Contact.SCALAR]
    own_dtype = any(re.search(_CASTS, m.frame.text(m.frame.function)) for m in meetings)
    return bool(meetings) and all(meeting.one_dtype for meeting in meetings) and not own_dtype
