"""Calls of torch's functions and of tensor methods, and the tensors that they combine."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.calls import argument
from rewriter.analysis.devices import operators, placing, shapes
from rewriter.analysis.devices.operators import operator_name
from rewriter.analysis.devices.signatures import INPUT_NAMES
from rewriter.analysis.devices.spellings import last_name
from rewriter.analysis.devices.trace import Fate, Operand
from rewriter.analysis.devices.values import (
    GPU,
    HOST,
    NUMBERS,
    NUMPY,
    PLAIN,
    REGISTERED,
    Kind,
    Role,
    Value,
    container,
)

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

_SAME_RANK = operators.ELEMENTWISE | operators.RANDOM_DRAWS
_SAME_DTYPE = operators.FOLLOW_FIRST | {"clone", "t", "tril", "triu", "unsqueeze"}
_NOT_ONLY_TENSORS = ("add", "copy", "new", "sort", "split")  # Strings, lists and sets have these.


def factory(frame: Frame, node: ast.Call, name: str, arguments: list[Operand]) -> Value:
    """A few factories also take a tensor, and then stay on its device."""
    takes_tensor = name == "normal" or name in operators.DATA_FACTORIES
    if name == "as_tensor" and node.args and re.fullmatch(INPUT_NAMES, last_name(node.args[0])):
        arguments = [as_tensor(arguments[0]), *arguments[1:]]
    if takes_tensor and any(given.value.kind is Kind.TENSOR for given in arguments[:2]):
        return _operate(frame, node, name, arguments)
    return placing.make(frame, node, name)


def function(frame: Frame, node: ast.Call, dotted: str, arguments: list[Operand]) -> Value | None:
    """The result of a function of torch, or None if it is not one that is understood."""
    package, _, name = dotted.rpartition(".")
    if package == "torch" and (name.startswith("is_") or name in operators.PLAIN_FUNCTIONS):
        return PLAIN
    if dotted == "torch.cuda.current_device":
        return Value(Kind.DEVICE, frozenset({GPU}))
    if not arguments or not (operator_name(dotted) or dotted.startswith("torch.")):
        return None
    trace, first = frame.trace, arguments[0]
    if operator_name(dotted):
        first = first if name in operators.TAKE_NUMBERS else as_tensor(first)
        return _operate(frame, node, name, [first, *arguments[1:]])
    if package.startswith("torch.distributions"):  # A distribution is where its parameters are.
        result = trace.combine(frame, node, arguments)
        return result and replace(result, sure=False)
    if package == "torch.nn.init":
        trace.note(Fate.RANDOM, first.value)
        return first.value
    if package == "torch.nn.utils.rnn":
        without_host_arguments(frame, node, name, arguments)
        data = Value(Kind.TENSOR, first.value.homes, sure=False)
        lengths = Value(Kind.TENSOR, frozenset({HOST}))
        return container([data, lengths], ordered=True) if name == "pad_packed_sequence" else data
    match name:
        case "device" if all(isinstance(index.node, ast.Constant) for index in arguments[1:]):
            return Value(Kind.DEVICE, first.value.homes)
        case "Variable":
            return as_tensor(first).value
        case "Parameter" | "Buffer":
            return Value(Kind.TENSOR, first.value.homes, rank=first.value.rank, classes=REGISTERED)
        case "grad" if package == "torch.autograd":
            paired = (argument(node, 0, "outputs"), argument(node, 2, "grad_outputs"))
            result = trace.combine(
                frame, node, [as_tensor(a) for a in arguments if a.node in paired]
            )
            return result and container([Value(Kind.TENSOR, result.homes, sure=False)])
    return None


def method(
    frame: Frame, node: ast.Call, name: str, receiver: Operand, arguments: list[Operand]
) -> Value | None:
    """The result of a tensor method, or None if it is not one that is understood."""
    value = receiver.value
    if name in operators.PLAIN_METHODS:
        if name in ("item", "tolist"):
            frame.trace.note(Fate.READ, value)
        return NUMBERS if name in ("size", "tolist") and not arguments else PLAIN
    if name == "numpy":
        frame.trace.note(Fate.HOST, value)
        return NUMPY
    if name in placing.MOVES:
        return placing.move(frame, node, name, value)
    if name == "get_device":
        return Value(Kind.DEVICE, value.homes, sure=False)
    is_known = operator_name(f"torch.{name}") or operator_name(f"torch.{name.removesuffix('_')}")
    if is_known and value.kind is Kind.UNKNOWN and name not in _NOT_ONLY_TENSORS:
        value = replace(value, kind=Kind.ARRAY)
    if not (value.is_tensor and (is_known or name in operators.DISTRIBUTION_METHODS)):
        return None
    result = _operate(frame, node, name, [Operand(receiver.node, value), *arguments])
    may_be_numpy = value.kind is Kind.ARRAY and name in operators.ARRAY_ATTRIBUTES
    return replace(result, kind=Kind.ARRAY) if may_be_numpy and result.is_tensor else result


def as_tensor(operand: Operand) -> Operand:
    """An operand that can only be a tensor, or a sequence of them."""
    value = operand.value
    if value.kind is Kind.CONTAINER:
        items = (as_tensor(Operand(operand.node, item)).value for item in value.items)
        return Operand(operand.node, container(items, value.ordered))
    tensor = replace(value, kind=Kind.TENSOR, presumed=False)
    is_open = value.kind in (Kind.UNKNOWN, Kind.ARRAY) and value.homes
    return Operand(operand.node, tensor) if is_open else operand


def without_host_arguments(
    frame: Frame, node: ast.Call, name: str, arguments: list[Operand]
) -> list[Operand]:
    """Record the arguments that stay on the CPU, and give the others."""
    host = [argument(node, *where) for where in operators.HOST_ARGUMENTS.get(name, ())]
    frame.trace.note(Fate.HOST, *(a.value for a in arguments if a.node in host))
    return [operand for operand in arguments if operand.node not in host]


def _operate(frame: Frame, node: ast.Call, spelled: str, arguments: list[Operand]) -> Value:
    """`arguments` begins with the receiver, if the operator is spelled as a method."""
    name, first, trace = spelled.removesuffix("_"), arguments[0].value, frame.trace
    in_place = spelled != name and name != "requires_grad"
    if in_place:
        trace.note(Fate.WRITTEN, first)
    if spelled == "copy_":
        trace.note(Fate.COPIED_INTO, first)
    if name in operators.RANDOM_DRAWS:
        trace.note(Fate.HOST if argument(node, None, "generator") else Fate.RANDOM, first)
    operands = without_host_arguments(frame, node, name, arguments)
    combined = trace.combine(
        frame,
        node,
        operands[:1] if spelled in operators.FOLLOW_FIRST else operands,
        in_place=in_place,
        scalars_mix=name not in operators.NO_CPU_SCALAR,
        one_dtype=name in operators.ONE_DTYPE,
    ) or Value.at(Kind.TENSOR, Role.OPAQUE, node)
    if name in operators.COMPARISONS:
        return PLAIN
    keeps_dtype = spelled in _SAME_DTYPE and not argument(node, None, "dtype")
    result = Value(
        Kind.TENSOR,
        combined.homes,
        rank=_rank(frame, node, name, arguments, combined.rank),
        element=combined.element and name in _SAME_RANK,
        integral=name in operators.INTEGER_TYPES or (first.integral and keeps_dtype),
    )
    if device := argument(node, None, "device"):
        return placing.place(frame, node, result, device)
    return container([result]) if _gives_several(node, name, arguments) else result


def _gives_several(node: ast.Call, name: str, arguments: list[Operand]) -> bool:
    keywords = {keyword.arg for keyword in node.keywords}
    if name in ("max", "min", "median"):  # With a dim, and not with a second tensor.
        return any(not other.value.is_tensor for other in arguments[1:2])
    if name == "where":
        return len(arguments) == 1
    if name.startswith("unique"):
        return bool(keywords - {"dim", "sorted"})
    return name in operators.SEVERAL_TENSORS or bool(keywords & {"as_tuple", "return_indices"})


def _rank(
    frame: Frame, node: ast.Call, name: str, arguments: list[Operand], widest: int | None
) -> int | None:
    if name in operators.REDUCTIONS:
        return 0 if len(arguments) == 1 else None
    if name in _SAME_RANK or name.endswith("_like"):
        return widest
    if name == "unsqueeze" and widest is not None:
        return widest + 1
    if name in ("view", "reshape") and len(node.args) > 1 and arguments[0].node is not node.args[0]:
        return shapes.size_rank(frame, node.args)
    return None
