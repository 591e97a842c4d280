"""The calls that decide a tensor's device: factories and moves."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.calls import argument
from rewriter.analysis.devices import operators, shapes
from rewriter.analysis.devices.spellings import (
    cast_to,
    device_argument,
    last_name,
    legacy_type,
    names_device,
)
from rewriter.analysis.devices.trace import Fate
from rewriter.analysis.devices.values import HOST, PLAIN, Home, Kind, Role, Value, join

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

MOVES = ("cpu", "cuda", "pin_memory", "to", "type", "type_as")


def make(frame: Frame, node: ast.Call, name: str) -> Value:
    """The result of a factory."""
    rank = shapes.factory_rank(frame, node, name)
    made = Value(Kind.TENSOR, rank=rank, integral=shapes.makes_integers(node, name))
    if device := argument(node, None, "device"):
        return place(frame, node, made, device)
    if name.startswith("cuda."):
        return frame.site(Role.PINNED, node, made)
    if any(keyword.arg in operators.PLACING_KEYWORDS for keyword in node.keywords):
        frame.trace.note(Fate.ESCAPES, *(frame.values[keyword.value] for keyword in node.keywords))
        return _anywhere(node, made)
    return frame.site(Role.DEFAULT, node, made)


def place(frame: Frame, node: ast.Call, tensor: Value, named: ast.expr) -> Value:
    """A tensor on the device that an argument names."""
    device = frame.values[named]
    roles = {home.role for home in device.homes} - {Role.HOST}
    owner = frame.values.get(named.value, PLAIN) if isinstance(named, ast.Attribute) else device
    is_device = device.kind is Kind.DEVICE or names_device(named) or last_name(node.func) == "cuda"
    is_fixed = roles and roles <= {Role.GPU, Role.STORED} and owner.kind is not Kind.TENSOR
    is_index = isinstance(named, ast.Constant) and isinstance(named.value, int)
    if is_index or (is_device and is_fixed):
        return frame.site(Role.PINNED, node, tensor)
    return _at(device.homes, tensor) if device.homes else _anywhere(node, tensor)


def move(frame: Frame, node: ast.Call, name: str, value: Value) -> Value:
    """The result of one of `MOVES`, which may turn out to be only a cast."""
    if name == "type" and not node.args and not node.keywords:
        return Value(Kind.DEVICE, value.homes, sure=False)  # For `x.type(y.type())`.
    if value.kind is Kind.CONTAINER and any(leaf.sites for leaf in value.leaves()):
        value = join(value.leaves())  # It was a list only on another path, since lists do not move.
    result = replace(value, sure=value.is_tensor, integral=False, classes=frozenset())
    named = device_argument(frame.module, node)
    legacy = named and legacy_type(frame.module, named)
    if not legacy and _only_casts(frame, node, name, named):
        return result
    if named and value.homes and frame.values[named].homes == value.homes and not legacy:
        return replace(result, kind=Kind.TENSOR)  # As in `zeros_like(x).to(x.device)`.
    frame.trace.note(Fate.HOST if name == "pin_memory" else Fate.MOVED, value)
    if value.kind is Kind.CONTAINER:
        return value
    if name in ("cpu", "pin_memory"):
        return _at(frozenset({HOST}), result)
    if legacy:
        result = replace(result, integral=cast_to(legacy) in operators.INTEGER_TYPES)
        return frame.site(Role.PINNED if "cuda" in legacy else Role.DEFAULT, node, result)
    frame.trace.sent.update(value.off_cpu)
    if named:
        return place(frame, node, result, named)
    return frame.site(Role.PINNED, node, result) if name == "cuda" else _anywhere(node, result)


def _only_casts(frame: Frame, node: ast.Call, name: str, named: ast.expr | None) -> bool:
    if name not in ("to", "type") or not all(keyword.arg for keyword in node.keywords):
        return False
    # A plain value that is not spelled out is a dtype under another name.
    return named is None or (
        frame.values[named] == PLAIN and isinstance(named, ast.Name | ast.Call)
    )


def _at(homes: frozenset[Home], tensor: Value) -> Value:
    return replace(tensor, kind=Kind.TENSOR, homes=homes)


def _anywhere(node: ast.Call, tensor: Value) -> Value:
    return _at(frozenset({Home(Role.OPAQUE, node)}), tensor)
