"""Calls between the project's own functions, in both directions."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from rewriter.analysis.classes import Class, Method, method_of, owner_of_self
from rewriter.analysis.module import Module
from rewriter.analysis.project import Symbol
from rewriter.analysis.scopes import FunctionNode

# Decorators under which a function still receives exactly what its caller passed.
_TRANSPARENT = {
    "builtins.staticmethod",
    "torch.compile",
    "torch.enable_grad",
    "torch.inference_mode",
    "torch.jit.export",
    "torch.jit.ignore",
    "torch.jit.script",
    "torch.no_grad",
}


@dataclass(frozen=True)
class CallSite:
    module: Module
    node: ast.Call
    arguments: dict[str, ast.expr]  # By parameter name. One left to its default is absent.


@dataclass(frozen=True)
class Callee:
    module: Module
    function: FunctionNode
    arguments: dict[str, ast.expr]


def argument(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    """An argument given by keyword or, unless a star comes before it, by position."""
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    if position is None or position >= len(call.args):
        return None
    starred = any(isinstance(value, ast.Starred) for value in call.args[: position + 1])
    return None if starred else call.args[position]


def bind(call: ast.Call, function: FunctionNode, bound: bool) -> dict[str, ast.expr] | None:
    """A call's arguments by parameter name, or None where stars hide the pairing."""
    names = [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]
    if any(isinstance(value, ast.Starred) for value in call.args):
        return None
    if any(keyword.arg is None for keyword in call.keywords):
        return None
    by_position = dict(zip(names[bound:], call.args, strict=False))
    return by_position | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def default_of(function: FunctionNode, name: str) -> ast.expr | None:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [
        *zip(reversed(positional), reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return next((default for parameter, default in pairs if parameter.arg == name), None)


def is_transparent(module: Module, function: FunctionNode) -> bool:
    """Whether no decorator can come between the function and its callers."""
    names = (d.func if isinstance(d, ast.Call) else d for d in function.decorator_list)
    return all(module.qualified(name) in _TRANSPARENT for name in names)


def callee(module: Module, call: ast.Call, instance: Class | None = None) -> Callee | None:
    """The one function of the project that a call runs.

    `instance` is the class of the called object, where that is known to be a module.
    """
    method = instance.find_method("forward") if instance else None
    if instance and any("forward" in entry.stores for entry in instance.lineage):
        return None
    if isinstance(call.func, ast.Attribute) and (owner := owner_of_self(module, call.func.value)):
        name = call.func.attr
        method = method or owner.find_method(name)
        if method and not instance:
            family = owner.family()
            if any(name in e.stores or e.methods.get(name, method) != method for e in family):
                return None
    if method:
        symbol: Symbol | None = Symbol(method.owner.module, method.node)
    else:
        symbol = module.project.resolve(module, call.func)
    if not symbol or not isinstance(symbol.node, ast.FunctionDef):
        return None
    arguments = bind(call, symbol.node, bool(method and method.receiver))
    if arguments is None or not is_transparent(symbol.module, symbol.node):
        return None
    return Callee(symbol.module, symbol.node, arguments)


def callers(module: Module, function: FunctionNode) -> list[CallSite] | None:
    """All calls of a private function or of a module's helper method.

    None for any other function, and where the project has no call of it, passes it around, or
    calls it in a way that cannot be followed. Searches the project, so can raise.
    """
    method, name = method_of(module, function), function.name
    nested = module.function(function) is not None
    helper = method is not None and name != "forward" and method.owner.is_module
    if name.endswith("__") or not is_transparent(module, function):
        return None
    if not (nested or helper or name.startswith("_")):
        return None
    sites = []
    for user in [module] if nested else module.project.mentioning(name):
        if any(constant.value == name for constant in user.nodes(ast.Constant)):
            return None  # It may be looked up by `getattr`.
        for mention in _mentions(user, Symbol(module, function), method):
            call = user.parent(mention)
            if not isinstance(call, ast.Call) or call.func is not mention:
                return None
            arguments = bind(call, function, _binds_self(user, mention, method))
            if arguments is None:
                return None
            sites.append(CallSite(user, call, arguments))
    return sites or None


def _mentions(user: Module, symbol: Symbol, method: Method | None) -> list[ast.expr]:
    """The expressions in a file that may stand for the function."""
    name, project = symbol.node.name, user.project
    aliases = {name, *(alias.asname for alias in user.nodes(ast.alias) if alias.name == name)}
    names = [n for n in user.nodes(ast.Name) if n.id in aliases and isinstance(n.ctx, ast.Load)]
    attributes = [node for node in user.nodes(ast.Attribute) if node.attr == name]
    if method is None:
        return [n for n in (*names, *attributes) if project.resolve(user, n) in (symbol, None)]
    family = method.owner.family()
    return [
        *(node for node in names if project.resolve(user, node) == symbol),
        *(node for node in attributes if owner_of_self(user, node.value) in (*family, None)),
    ]


def _binds_self(user: Module, mention: ast.expr, method: Method | None) -> bool:
    if method is None or method.receiver is None or not isinstance(mention, ast.Attribute):
        return False
    return Class.of(user.project.resolve(user, mention.value)) is None
