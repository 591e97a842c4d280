"""A quick look at the syntax, for the few functions in which a device can be wrong."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from rewriter.analysis.calls import argument
from rewriter.analysis.classes import Class, method_of
from rewriter.analysis.devices.spellings import (
    device_argument,
    factory_name,
    last_name,
    legacy_type,
)
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode

# These run before the module is moved, or in a data loader's workers.
_HOST_FUNCTIONS = r"__init__|__post_init__|__getitem__|.*collate.*"
_HOST_CLASSES = r"Dataset|Sampler|Collat|DataLoader"
_PLACERS: WeakKeyDictionary[Module, set[ast.AST]] = WeakKeyDictionary()


def placers(module: Module) -> set[ast.AST]:
    """The definitions and statements that hold a call which can fix a tensor's device."""
    if module not in _PLACERS:
        calls = module.nodes(ast.Call) if "torch" in module.source.text else []
        sites = (call for call in calls if _can_place(module, call))
        _PLACERS[module] = {outer for call in sites for outer in module.ancestors(call)}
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
    for name, binders in module.index.top.bindings.items():
        if any(isinstance(b, ast.Name) and module.statement(b) in placers(module) for b in binders):
            yield name
    for call in module.nodes(ast.Call):
        symbol = module.project.resolve(module, call.func) if module.qualified(call.func) else None
        if (
            symbol
            and isinstance(symbol.node, FunctionNode)
            and symbol.node in placers(symbol.module)
        ):
            yield last_name(call.func)
    for node in module.nodes(ast.ClassDef):
        for cls in Class.at(module, node).lineage:
            if cls.node in placers(cls.module):
                yield from _members(cls)


def _members(cls: Class) -> Iterator[str]:
    for name, method in cls.methods.items():
        if method.node in placers(cls.module) and name != "__init__":
            yield name
    for name, stores in cls.stores.items():
        if any(_may_be_tensor(cls.module, store.value) for store in stores):
            yield name


def _may_be_tensor(module: Module, value: ast.expr | None) -> bool:
    """Whether an attribute's value is computed, and is neither a layer nor a parameter."""
    if value is None or isinstance(value, ast.Constant):
        return False
    if isinstance(value, ast.Name):
        return any(not d or not isinstance(d.node, ast.arg) for d in module.reaching(value))
    callee = last_name(value.func) if isinstance(value, ast.Call) else ""
    return not callee[:1].isupper() or callee.endswith(("Tensor", "Variable"))
