"""What a function's signature says of its parameters and its result."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from rewriter.analysis.calls import default_of
from rewriter.analysis.classes import Class, method_of
from rewriter.analysis.devices.values import NUMBERS, PLAIN, Kind, Value, container
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode

_TENSOR_TYPE = r"(Float|Long|Bool|Int|Byte|Double)?Tensor|Parameter"
_SEQUENCES = {"list", "List", "tuple", "Tuple", "Sequence", "Iterable"}
INPUT_NAMES = (
    r"[xX]|inputs?|im(g|age)s?|feat(ure)?s?|logits|scores|hidden_states|embeddings|frames|pixels|"
    r"waveforms?"
)
_LABEL_NAMES = r"labels|targets|tokens"
_DATA_NAMES = r"audio|coords|embs?|hidden|latents?|obs|outputs?|points|preds?|probs|signal|states?"
TENSOR_NAMES = f"{INPUT_NAMES}|{_LABEL_NAMES}|{_DATA_NAMES}"


def declared(module: Module, function: FunctionNode, parameter: ast.arg, value: Value) -> Value:
    """An unknown argument, narrowed by the parameter's annotation or by convention."""
    if parameter.annotation or value.kind is not Kind.UNKNOWN:
        return annotated(parameter.annotation, value)
    if default_of(function, parameter.arg):
        return value
    method = method_of(module, function)
    is_gradient = method and function.name == "backward" and is_autograd_function(method.owner)
    if parameter.arg == "ctx":
        return replace(value, kind=Kind.OBJECT)
    if is_gradient or is_scripted(module, function):
        return replace(value, kind=Kind.TENSOR, sure="set_materialize_grads" not in module.words)
    is_main = (
        method
        and method.owner.is_module
        and function.name == "forward"
        and parameter in function.args.args[1:2]
    )
    is_named = re.fullmatch(TENSOR_NAMES, parameter.arg)
    if (is_main or is_named) and _is_only_operand(module, parameter):
        return replace(value, kind=Kind.ARRAY, sure=False, presumed=True)  # It may be a number.
    return value


def _is_only_operand(module: Module, parameter: ast.arg) -> bool:
    """Whether it is only ever an operand of arithmetic or, if named like labels, an index."""
    uses = module.uses(module.flow(parameter).definition_at[parameter])
    return all(
        isinstance(user := module.parent(use), ast.BinOp | ast.AugAssign)
        or (getattr(user, "slice", None) is use and re.fullmatch(_LABEL_NAMES, use.id))
        for use in uses
    )


def is_autograd_function(cls: Class) -> bool:
    return any(
        re.fullmatch(r"torch\.autograd\..*Function", base)
        for base in cls.ancestry
        if isinstance(base, str)
    )


def is_scripted(module: Module, function: FunctionNode) -> bool:
    """Whether TorchScript compiles it, and so takes parameters with no type for tensors."""
    has_type_comment = "# type:" in module.source.text
    return not has_type_comment and any(
        module.qualified(d) == "torch.jit.script" for d in function.decorator_list
    )


def annotated(annotation: ast.expr | None, value: Value) -> Value:
    """An unknown value, narrowed by its annotation."""
    if annotation is None or value.kind is not Kind.UNKNOWN:
        return value
    options = _alternatives(annotation)
    present = [option for option in options if _type_name(option) != "None"]
    names = set(map(_type_name, present))
    if names and all(re.fullmatch(_TENSOR_TYPE, name) for name in names):
        return replace(value, kind=Kind.TENSOR, sure=len(options) == len(present))
    if names <= {"int", "float", "bool", "dtype"}:
        return PLAIN
    if names == {"Size"}:
        return NUMBERS
    if names == {"ndarray"}:
        return Value(Kind.NUMPY)
    match present:
        case [ast.Subscript(slice=inner)] if names <= _SEQUENCES:
            parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            parts = [part for part in parts if getattr(part, "value", None) is not ...]
            items = [annotated(part, value.part(number)) for number, part in enumerate(parts)]
            return container(items, ordered=len(items) > 1)
    return value


def _alternatives(annotation: ast.expr) -> list[ast.expr]:
    match annotation:
        case ast.BinOp(left=left, right=right):
            return _alternatives(left) + _alternatives(right)
        case ast.Subscript(slice=inner) if _type_name(annotation) == "Optional":
            return [*_alternatives(inner), ast.Constant(None)]
        case ast.Subscript(slice=ast.Tuple(elts=parts)) if _type_name(annotation) == "Union":
            return [option for part in parts for option in _alternatives(part)]
    return [annotation]


def _type_name(annotation: ast.expr) -> str:
    if isinstance(annotation, ast.Subscript):
        annotation = annotation.value
    text = annotation.value if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    return (
        str(text)
        .removeprefix("torch.")
        .removeprefix("typing.")
        .removeprefix("np.")
        .removeprefix("nn.")
    )
