"""A quick look at the syntax, for the few functions in which a device can be wrong."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from rewriter.analysis.calls import argument
from rewriter.analysis.classes import Class, method_of
from rewriter.analysis.devices.spellings import (
    device_argument,
    factory_name,
    last_name,
    legacy_type,
    stored_value,
)
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode, Scope

# These run before the module is moved, or in a data loader's workers.
_HOST_FUNCTIONS = r"__init__|__post_init__|__getitem__|.*collate.*"
_HOST_CLASSES = r"Dataset|Sampler|Collat|DataLoader"
_OBJECTS = r"(?!\w*Tensor$|Variable$)[A-Z]\w*"  # Classes other than those of tensors.
_PLACERS: WeakKeyDictionary[Module, set[ast.AST]] = WeakKeyDictionary()


def placers(module: Module) -> set[ast.AST]:
    """The calls that can fix a tensor's device, and all nodes around them."""
    if module not in _PLACERS:
        calls = module.nodes(ast.Call) if "torch" in module.source.text else []
        sites = (call for call in calls if _can_place(module, call))
        loose = (call for call in sites if not _is_first_weight(module, call))
        _PLACERS[module] = {node for call in loose for node in (call, *module.ancestors(call))}
    return _PLACERS[module]


def _can_place(module: Module, call: ast.Call) -> bool:
    method = getattr(call.func, "attr", "")
    device = device_argument(module, call) if method == "to" else argument(call, None, "device")
    if device is None:
        is_retyped = method == "type" and any(legacy_type(module, part) for part in call.args)
        return method == "cuda" or is_retyped or factory_name(module, call) is not None
    found = module.reaching(device) if isinstance(device, ast.Name) else []
    sources = [(known.assigned or known.node) if known else None for known in found] or [device]
    return not all(_is_callers_choice(module, source) for source in sources)


def _is_first_weight(module: Module, call: ast.Call) -> bool:
    """Whether `__init__` registers the result, which then moves with the module."""
    users = (last_name(node.func) for node in module.ancestors(call) if isinstance(node, ast.Call))
    is_registered = any(user in ("Parameter", "register_buffer") for user in users)
    return is_registered and getattr(module.function(call), "name", "") == "__init__"


def _is_callers_choice(module: Module, device: ast.AST | None) -> bool:
    match device:
        case ast.Attribute(value=ast.Name(id=name) as base, attr="device"):
            return name != "self" and module.scope(base).owner(name) is not module.index.top
    return isinstance(device, ast.arg)


def runs_on_host(module: Module, function: ast.AST) -> bool:
    method = method_of(module, function)
    cls = method.owner.node if method else None
    names = " ".join([cls.name, *map(ast.unparse, cls.bases)]) if cls else ""
    is_early = re.fullmatch(_HOST_FUNCTIONS, getattr(function, "name", ""))
    return bool(is_early or re.search(_HOST_CLASSES, names))


def candidates(module: Module) -> list[FunctionNode]:
    """The functions that place a tensor, or name something that can give them one."""
    found = {node for node in placers(module) if isinstance(node, FunctionNode)}
    words = set(_tensor_sources(module))
    mentions = [*module.nodes(ast.Name), *module.nodes(ast.Attribute)]
    for _ in range(2):  # The callers of a helper, and then theirs.
        words |= {function.name for function in found if function.name != "__init__"}
        users = (module.function(node) for node in mentions if last_name(node) in words)
        found.update(filter(None, users))
    return [f for f in module.nodes(ast.FunctionDef) if f in found and not runs_on_host(module, f)]


def _tensor_sources(module: Module) -> Iterator[str]:
    """The globals, imports, attributes and inherited methods that can give a placed tensor."""
    yield from _constants(module, module.index.top)
    calls = [call for call in module.nodes(ast.Call) if _calls_placer(module, call)]
    yield from (last_name(call.func) for call in calls)
    callers = {outer for call in calls for outer in module.ancestors(call)}
    classes = (Class.at(module, node) for node in module.nodes(ast.ClassDef))
    for cls in {base for defined in classes for base in defined.lineage}:
        if cls.node in callers or cls.node in placers(cls.module):
            yield from _members(cls)


def _calls_placer(module: Module, call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Name) and not module.qualified(call.func):
        return False
    symbol = module.project.resolve(module, call.func)
    is_function = symbol and isinstance(symbol.node, FunctionNode)
    return bool(symbol and is_function and symbol.node in placers(symbol.module))


def _constants(module: Module, scope: Scope) -> Iterator[str]:
    for name, binders in scope.bindings.items():
        if any(isinstance(b, ast.Name) and module.statement(b) in placers(module) for b in binders):
            yield name


def _members(cls: Class) -> set[str]:
    module = cls.module
    found = {*_constants(module, module.index.opened_by[cls.node])}
    found |= {name for name, method in cls.methods.items() if method.node in placers(module)}
    found.discard("__init__")
    for name, stores in cls.stores.items():
        if any(_may_be_tensor(module, stored_value(store), found, set()) for store in stores):
            found.add(name)
    return found


def _may_be_tensor(
    module: Module, value: ast.AST | None, members: set[str], seen: set[ast.AST]
) -> bool:
    """Whether a value comes from a placed tensor, and is neither a layer nor a parameter."""
    if value is None or value in seen:
        return False
    seen.add(value)
    parts: Iterable[ast.AST | None] = ast.iter_child_nodes(value)
    match value:
        case ast.Call(func=func) if re.fullmatch(_OBJECTS, last_name(func)):
            return False
        case ast.Call() if value in placers(module) or _calls_placer(module, value):
            return True
        case ast.Attribute(attr=name) if name in members:
            return True
        case ast.Name():
            parts = (getattr(d.binder, "value", None) for d in module.reaching(value) if d)
    return any(_may_be_tensor(module, part, members, seen) for part in parts)
