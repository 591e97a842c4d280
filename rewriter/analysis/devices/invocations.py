"""Calls: of builtins, layers and the project's own functions. Those of torch are passed on."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.calls import bind, default_of
from rewriter.analysis.classes import Class, Method, method_of, owner_of_self
from rewriter.analysis.devices import layers, opaque, operators, tensors
from rewriter.analysis.devices.candidates import placers
from rewriter.analysis.devices.signatures import annotated
from rewriter.analysis.devices.spellings import factory_name, last_name
from rewriter.analysis.devices.trace import Fate, Operand
from rewriter.analysis.devices.values import (
    NUMBERS,
    NUMPY,
    PLAIN,
    UNKNOWN,
    Home,
    Kind,
    Role,
    Value,
    container,
    join,
)
from rewriter.analysis.project import Symbol
from rewriter.analysis.scopes import FunctionNode, parameters

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

_MAX_DEPTH = 5
_IDLE_DEPTH = 2  # For calls that are followed only to learn what they return.
_MAX_CALLS = 150
_NUMPY_MATHS = "abs ceil cos exp floor log log2 max min power prod round sin sqrt".split()
_PLAIN_BUILTINS = "all any bool float hasattr int isinstance len print round slice str type".split()


def evaluate(frame: Frame, node: ast.Call) -> Value:
    func, dotted = node.func, frame.module.qualified(node.func)
    receiver = frame.operand(func.value) if isinstance(func, ast.Attribute) and not dotted else None
    arguments = [frame.operand(part) for part in (*node.args, *(k.value for k in node.keywords))]
    if factory := factory_name(frame.module, node):
        return tensors.factory(frame, node, factory, arguments)
    if dotted and (value := _library(frame, node, dotted, arguments)):
        return value
    if receiver and (value := _method(frame, node, receiver, arguments)):
        return value
    if target := project_callee(frame, node, receiver.value if receiver else None):
        return _call_project(frame, node, target, receiver.value if receiver else PLAIN, arguments)
    callee = frame.evaluate(func) if not receiver or receiver.value.kind is Kind.OBJECT else PLAIN
    if callee.kind is Kind.OBJECT and callee.classes:
        return join(
            _call_layer(frame, node, callee, cls, arguments)
            for cls in sorted(callee.classes, key=_class_name)
        )
    is_loss = re.search("criterion|loss_?(fn|func)", last_name(func)) and len(node.args) == 2
    if is_loss and (loss := frame.trace.combine(frame, node, arguments[:2])):
        return replace(loss, sure=False, rank=None)
    return opaque.call(frame, node, [*arguments, *filter(None, [receiver])])


def _library(frame: Frame, node: ast.Call, dotted: str, arguments: list[Operand]) -> Value | None:
    values = [argument.value for argument in arguments]
    package, _, name = dotted.rpartition(".")
    if dotted.startswith(operators.HOST_PACKAGES):
        frame.trace.note(Fate.HOST, *values)
        on_numbers = name == "prod" or all(value.kind <= Kind.UNKNOWN for value in values)
        return UNKNOWN if name in _NUMPY_MATHS and on_numbers else NUMPY
    if package == "math":
        return PLAIN
    if package == "builtins":
        return container(values) if name == "dict" else _builtin(name, values[: len(node.args)])
    if dotted in ("copy.deepcopy", "typing.cast") and values:
        return values[-1 if name == "cast" else 0]
    is_class = name[0].isupper() and name not in ("Buffer", "PackedSequence", "Parameter")
    if is_class and package.startswith("torch.nn"):
        return layers.build(node, name, values)
    return tensors.function(frame, node, dotted, arguments)


def _builtin(name: str, values: list[Value]) -> Value | None:
    if name in _PLAIN_BUILTINS:
        return PLAIN
    if name == "range":
        return NUMBERS
    if name in ("list", "tuple", "reversed", "sorted", "iter"):
        return container(value.item() for value in values)
    if name == "zip":
        return container([container((value.item() for value in values), ordered=True)])
    if name == "enumerate" and values:
        return container([container([PLAIN, values[0].item()], ordered=True)])
    if name in ("next", "sum", "max", "min") and len(values) == 1:
        return replace(values[0].item(), sure=False)
    return join(values) if name in ("abs", "max", "min") and values else None


def _method(
    frame: Frame, node: ast.Call, receiver: Operand, arguments: list[Operand]
) -> Value | None:
    assert isinstance(node.func, ast.Attribute)
    name, value = node.func.attr, receiver.value
    if name in ("append", "extend", "insert") and arguments and value.kind is not Kind.OBJECT:
        added = arguments[-1].value
        frame.add_to(receiver.node, added.item() if name == "extend" else added)
        return PLAIN
    if value.kind is Kind.CONTAINER and name in ("pop", "get", "copy", "values", "items"):
        if name == "items":
            return container([container([PLAIN, value.item()], ordered=True)])
        return replace(value.item(), sure=False) if name in ("pop", "get") else value
    if value.kind is Kind.OBJECT:
        if name in ("parameters", "buffers"):
            return container([Value(Kind.TENSOR, value.homes or frozenset({Home(Role.WEIGHT)}))])
        if name in ("to", "cuda", "cpu"):
            frame.trace.note(Fate.MOVED, *value.items)
        return value if name in ("to", "cuda", "cpu", "eval", "float") else None
    if value.kind is Kind.NUMPY:
        return PLAIN if name in operators.PLAIN_METHODS else NUMPY
    return tensors.method(frame, node, name, receiver, arguments)


def project_callee(frame: Frame, node: ast.Call, receiver: Value | None) -> Symbol | None:
    """The project's function, method or class that a call runs."""
    module, func = frame.module, node.func
    if not isinstance(func, ast.Attribute) or module.qualified(func):
        return module.project.resolve(module, func) or _static(frame, func)
    owners: list[Class] = []
    if frame.text(func.value).startswith("super(") and frame.method:
        owners = frame.method.owner.lineage[1:]
    elif receiver and len(receiver.classes) == 1:
        owners = [cls for cls in receiver.classes if isinstance(cls, Class)]
    elif cls := owner_of_self(module, func.value):
        owners = [cls]
    method = next(filter(None, (cls.find_method(func.attr) for cls in owners)), None)
    return _symbol(method) or _static(frame, func)


def _static(frame: Frame, func: ast.expr) -> Symbol | None:
    """The method that `Class.method` or `Function.apply` runs."""
    if not isinstance(func, ast.Attribute):
        return None
    cls = Class.of(frame.module.project.resolve(frame.module, func.value))
    return (
        _symbol(cls.find_method("forward" if func.attr == "apply" else func.attr)) if cls else None
    )


def _class_name(cls: Class | str) -> str:
    return cls if isinstance(cls, str) else cls.node.name


def _symbol(method: Method | None) -> Symbol | None:
    return Symbol(method.owner.module, method.node) if method else None


def _call_project(
    frame: Frame, node: ast.Call, target: Symbol, receiver: Value, arguments: list[Operand]
) -> Value:
    if cls := Class.of(target):
        frame.trace.note(Fate.ESCAPES, *(argument.value for argument in arguments))
        if cls.is_module:
            return Value(Kind.OBJECT, classes=frozenset({cls}))
        return opaque.derived(node, (argument.value for argument in arguments))
    function = target.node
    assert isinstance(function, FunctionNode)
    given = bind(node, function, takes_receiver(frame, node, target))
    if given is None or not _is_worth_following(frame, target, arguments) or _is_abstract(function):
        return annotated(function.returns, opaque.call(frame, node, arguments))
    passed = {}
    for name in (parameter.arg for parameter in parameters(function.args)):
        if name in given:
            passed[name] = frame.values[given[name]]
        elif isinstance(default_of(function, name), ast.Constant):
            passed[name] = PLAIN
    named = [given.get(name) for name in passed]  # The others go to `*args` or `**kwargs`.
    frame.trace.note(Fate.ESCAPES, *(a.value for a in arguments if a.node not in named))
    method = method_of(target.module, function)
    if method and method.receiver and receiver.kind is Kind.OBJECT:
        passed[method.receiver.arg] = receiver
    return frame.follow(node, target.module, function, passed)


def _is_worth_following(frame: Frame, target: Symbol, arguments: list[Operand]) -> bool:
    stack = [caller.function for caller in frame.stack]
    carries = any(leaf.sites for argument in arguments for leaf in argument.value.leaves())
    depth = _MAX_DEPTH if carries or target.node in placers(target.module) else _IDLE_DEPTH
    has_room = len(stack) < depth and frame.trace.calls_followed < _MAX_CALLS
    return has_room and target.node not in stack


def takes_receiver(frame: Frame, node: ast.Call, target: Symbol) -> bool:
    """Whether the call fills the function's first parameter by itself."""
    method = method_of(target.module, target.node)
    if method is None:
        return False
    if method.receiver is None:
        return "builtins.classmethod" in method.decorators or last_name(node.func) == "apply"
    return _static(frame, node.func) is None


def _is_abstract(function: FunctionNode) -> bool:
    return all(
        isinstance(s, ast.Raise | ast.Pass) or isinstance(getattr(s, "value", None), ast.Constant)
        for s in function.body
    )


def _call_layer(
    frame: Frame, node: ast.Call, layer: Value, cls: Class | str, arguments: list[Operand]
) -> Value:
    if isinstance(cls, str):
        result = layers.call(frame, node, layer, cls, arguments)
    else:
        target, receiver = (
            _symbol(cls.find_method("forward")),
            replace(layer, classes=frozenset({cls})),
        )
        result = _call_project(frame, node, target, receiver, arguments) if target else None
    return result or opaque.call(frame, node, arguments)
