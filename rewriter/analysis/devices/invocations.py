"""Calls: of builtins, layers and the project's own functions. Those of torch are passed on."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.calls import bind, default_of
from rewriter.analysis.classes import Class, Method, method_of, owner_of_self
from rewriter.analysis.devices import layers, operators, tensors
from rewriter.analysis.devices.evidence import root_of
from rewriter.analysis.devices.signatures import annotated
from rewriter.analysis.devices.trace import Contact, Fate, Meeting, Operand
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
    names_lengths,
)
from rewriter.analysis.project import Symbol
from rewriter.analysis.scopes import FunctionNode, parameters

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

_MAX_DEPTH = 5
_IDLE_DEPTH = 2  # For calls that are followed only to learn what they return.
_MAX_CALLS = 150
_LEAVES_DEVICE = r"(?i)cpu|cuda|gpu|device|numpy|host|load|length|_lens?\b|shape|size"
_NUMPY_MATHS = "abs ceil cos exp floor log log2 max min power prod round sin sqrt".split()
_PLAIN_BUILTINS = "all any bool float hasattr int isinstance len print round slice str type".split()


def evaluate(frame: Frame, node: ast.Call) -> Value:
    func, dotted = node.func, frame.module.qualified(node.func)
    receiver = frame.operand(func.value) if isinstance(func, ast.Attribute) and not dotted else None
    arguments = [frame.operand(part) for part in (*node.args, *(k.value for k in node.keywords))]
    if factory := tensors.factory_name(frame.module, node):
        return tensors.make(frame, node, factory, arguments)
    if dotted and (value := _library(frame, node, dotted, arguments)):
        return value
    if receiver and (value := _method(frame, node, receiver, arguments)):
        return value
    if target := project_callee(frame, node, receiver.value if receiver else None):
        return _call_project(frame, node, target, receiver.value if receiver else PLAIN, arguments)
    callee = frame.evaluate(func) if not receiver or receiver.value.kind is Kind.OBJECT else PLAIN
    if callee.kind is Kind.OBJECT and callee.classes:
        choices = sorted(
            callee.classes, key=lambda cls: cls if isinstance(cls, str) else cls.node.name
        )
        return join(_call_layer(frame, node, callee, cls, arguments) for cls in choices)
    if (
        re.search("criterion|loss_?(fn|func)", frame.text(func).rpartition(".")[2])
        and len(node.args) == 2
    ):
        result = frame.trace.combine(frame, node, arguments[:2])
        return replace(result, sure=False, rank=None) if result else _opaque(frame, node, arguments)
    return _opaque(frame, node, [*arguments, *filter(None, [receiver])])


def derived(node: ast.AST, sources: Iterable[Value]) -> Value:
    """Something unknown that was computed from these, and may be on another device."""
    roles = {home.role for value in sources for leaf in value.leaves() for home in leaf.homes}
    follows = not roles.isdisjoint({Role.INPUT, Role.WEIGHT})
    return Value.at(Kind.UNKNOWN, Role.INPUT if follows else Role.OPAQUE, node)


def _opaque(frame: Frame, node: ast.Call, arguments: list[Operand]) -> Value:
    """A call that cannot be followed. Its result is taken to be where its first tensor is."""
    is_layer = _calls_layer(frame, node)
    inputs = [Operand(a.node, leaf) for a in arguments for leaf in a.value.leaves()]
    followers = [
        operand
        for operand in inputs
        if operand.value.homes == operand.value.off_cpu
        and operand.value.homes
        and (operand.value.is_tensor or (is_layer and operand is inputs[0]))
    ]
    for operand in inputs:
        keyword = next((k.arg for k in node.keywords if k.value is operand.node), "")
        is_lengths = operand.value.rank == 1 or names_lengths(
            f"{keyword} {frame.text(operand.node)}"
        )
        if is_layer and followers and not is_lengths and not operand.value.may_be_scalar:
            frame.trace.meet(Meeting(Contact.PASSED, frame, node, operand, followers[0]))
        else:
            frame.trace.note(Fate.ESCAPES, operand.value)
    if followers and not re.search(_LEAVES_DEVICE, frame.text(node.func)):
        return Value(Kind.UNKNOWN, followers[0].value.homes, uniform=True)
    return derived(node, (operand.value for operand in inputs))


def _calls_layer(frame: Frame, node: ast.Call) -> bool:
    """Whether the call is of something that a module holds, or launches a kernel."""
    callee = frame.values.get(node.func, PLAIN)
    is_held = any(home.role in (Role.WEIGHT, Role.STORED) for home in callee.homes)
    in_module = frame.method is not None and frame.method.owner.is_module
    is_used = not isinstance(frame.module.parent(node), ast.Expr)
    is_launch = isinstance(node.func, ast.Subscript) and not is_used
    root = root_of(node.func)
    is_global = (
        root is not None and frame.module.scope(root).owner(root.id) is frame.module.index.top
    )
    return is_launch if is_global else in_module and is_held and is_used


def _library(frame: Frame, node: ast.Call, dotted: str, arguments: list[Operand]) -> Value | None:
    values = [argument.value for argument in arguments]
    package, _, name = dotted.rpartition(".")
    if dotted.startswith(operators.HOST_PACKAGES):
        frame.trace.note(Fate.HOST, *values)
        is_number = name in _NUMPY_MATHS and all(
            v.kind <= Kind.UNKNOWN or name == "prod" for v in values
        )
        return UNKNOWN if is_number else NUMPY
    if package == "math":
        return PLAIN
    if package == "builtins":
        return container(values) if name == "dict" else _builtin(name, values[: len(node.args)])
    if dotted in ("copy.deepcopy", "typing.cast") and values:
        return values[-1 if name == "cast" else 0]
    if (
        package.startswith("torch.nn")
        and name[0].isupper()
        and name not in ("Parameter", "Buffer", "PackedSequence")
    ):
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
    return _symbol(cls and cls.find_method("forward" if func.attr == "apply" else func.attr))


def _symbol(method: Method | None) -> Symbol | None:
    return Symbol(method.owner.module, method.node) if method else None


def _call_project(
    frame: Frame, node: ast.Call, target: Symbol, receiver: Value, arguments: list[Operand]
) -> Value:
    if cls := Class.of(target):
        frame.trace.note(Fate.ESCAPES, *(argument.value for argument in arguments))
        if cls.is_module:
            return Value(Kind.OBJECT, classes=frozenset({cls}))
        return derived(node, (argument.value for argument in arguments))
    function = target.node
    assert isinstance(function, FunctionNode)
    given = bind(node, function, takes_receiver(frame, node, target))
    stack = [caller.function for caller in frame.stack]
    carries = any(leaf.sites for argument in arguments for leaf in argument.value.leaves())
    depth = _MAX_DEPTH if carries or frame.program.places(target) else _IDLE_DEPTH
    too_far = len(stack) >= depth or frame.trace.calls_followed >= _MAX_CALLS
    if given is None or too_far or function in stack or _is_abstract(function):
        return annotated(function.returns, _opaque(frame, node, arguments))
    names = [parameter.arg for parameter in parameters(function.args)]
    passed = {name: frame.values[part] for name, part in given.items() if name in names}
    frame.trace.note(
        Fate.ESCAPES, *(a.value for a in arguments if a.node not in map(given.get, passed))
    )
    passed |= {
        n: PLAIN
        for n in names
        if n not in passed and isinstance(default_of(function, n), ast.Constant)
    }
    if (
        receiver.kind is Kind.OBJECT
        and (method := method_of(target.module, function))
        and method.receiver
    ):
        passed[method.receiver.arg] = receiver
    key = (node, function, *passed.items())
    if key not in frame.followed:
        frame.trace.calls_followed += 1
        frame.followed[key] = type(frame)(frame.program, target.module, function, frame, node).run(
            passed
        )
    return frame.followed[key]


def takes_receiver(frame: Frame, node: ast.Call, target: Symbol) -> bool:
    """Whether the call fills the function's first parameter by itself."""
    method = method_of(target.module, target.node)
    if method is None:
        return False
    if method.receiver is None:
        return (
            "builtins.classmethod" in method.decorators or getattr(node.func, "attr", "") == "apply"
        )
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
        return layers.call(frame, node, layer, cls, arguments) or _opaque(frame, node, arguments)
    if target := _symbol(cls.find_method("forward")):
        return _call_project(
            frame, node, target, replace(layer, classes=frozenset({cls})), arguments
        )
    return _opaque(frame, node, arguments)
