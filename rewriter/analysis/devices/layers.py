"""torch's built-in layers: what they hold, take and give."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.devices import operators, tensors
from rewriter.analysis.devices.trace import Operand
from rewriter.analysis.devices.values import Kind, Value, container

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

# These also take packed sequences, or whatever the layers inside them take.
_TAKE_OTHERS = (
    "DataParallel",
    "DistributedDataParallel",
    "GRU",
    "Identity",
    "LSTM",
    "RNN",
    "Sequential",
)


def build(node: ast.Call, name: str, values: list[Value]) -> Value:
    """A layer, whose items are the layers of a `Sequential` or the tensors that a loss is given."""
    held = [leaf for value in values for leaf in value.leaves()]
    if name in operators.LAYER_CONTAINERS:
        return container(held)
    if name != "Sequential":
        held = [leaf for leaf in held if leaf.is_tensor]
    first_is_known = bool(node.args) and isinstance(node.args[0], ast.Call) and values[0] in held
    return Value(Kind.OBJECT, classes=frozenset({name}), items=tuple(held), ordered=first_is_known)


def call(
    frame: Frame, node: ast.Call, layer: Value, name: str, arguments: list[Operand]
) -> Value | None:
    """The result of a layer, or None if it is not known what the layer does."""
    has_state = _has_state(layer)
    if name.endswith("Parallel") or (
        name == "Sequential" and not (has_state or takes_tensors(layer))
    ):
        return None
    arguments = tensors.without_host_arguments(frame, node, name, arguments)
    operands = [*map(tensors.as_tensor, arguments[:1]), *arguments[1:]]
    if not layer.homes:  # It was built in this call, so nothing has moved what it was given.
        operands += [Operand(node.func, item) for item in layer.items]
    elif has_state:
        operands.append(Operand(node.func, Value(Kind.TENSOR, layer.homes)))
    combined = frame.trace.combine(frame, node, operands, one_dtype=has_state)
    if combined is None:
        return None
    result = Value(Kind.TENSOR, combined.homes, sure=_gives_tensor(layer))
    is_tuple = re.fullmatch(operators.TUPLE_LAYERS, name)
    return container([replace(result, sure=False)]) if is_tuple else result


def takes_tensors(layer: Value) -> bool:
    """Whether this is a built-in layer whose first argument can only be a tensor."""
    if layer.classes == {"Sequential"}:
        return layer.ordered and takes_tensors(layer.items[0])
    return _all_built_in(layer) and layer.classes.isdisjoint(_TAKE_OTHERS)


def _gives_tensor(layer: Value) -> bool:
    if layer.classes == {"Sequential"}:
        return bool(layer.items) and _gives_tensor(layer.items[-1])
    is_tuple = any(re.fullmatch(operators.TUPLE_LAYERS, str(name)) for name in layer.classes)
    return takes_tensors(layer) and not is_tuple


def _all_built_in(layer: Value) -> bool:
    return bool(layer.classes) and all(isinstance(name, str) for name in layer.classes)


def _has_state(layer: Value) -> bool:
    return any(map(_has_state, layer.items)) or any(
        operators.layer_weight(name) or re.fullmatch(operators.STATEFUL_LAYERS, name)
        for name in layer.classes
        if isinstance(name, str)
    )
