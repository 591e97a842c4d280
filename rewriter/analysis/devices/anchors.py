"""Which expression can give a device at a place in a function."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis.classes import Class
from rewriter.analysis.devices.evidence import accompanies, position, root_of
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.invocations import layer_weight
from rewriter.analysis.devices.program import stores_of
from rewriter.analysis.devices.values import Home, Kind, Role, Value
from rewriter.analysis.flow import Definition, definitions


@dataclass(frozen=True)
class Anchor:
    """An expression that is bound and gives a device, whenever the place is reached."""

    device: str  # As it is to be written: `x.device`.
    value: Value
    has_dims: bool  # A 0-dim tensor can be on the CPU while all that it meets is on a GPU.
    preference: tuple[int, int]  # Lower reads better.


def anchors_at(frame: Frame, at: ast.expr) -> list[Anchor]:
    """All anchors at an expression, wherever they are."""
    found = [*_from_references(frame, at), *_from_weights(frame)]
    usable = (a for a in found if a.value.homes and a.value.homes == a.value.off_cpu)
    return sorted(usable, key=lambda anchor: anchor.preference)


def anchors_with(frame: Frame, at: ast.expr, homes: frozenset[Home]) -> list[Anchor]:
    """The anchors on the device of a tensor with these homes, the most direct first."""
    places = frame.trace.places(homes)
    found = [a for a in anchors_at(frame, at) if frame.trace.places(a.value.homes) <= places]

    def distance(anchor: Anchor) -> tuple[bool, bool]:
        is_weight = all(home.role is Role.WEIGHT for home in anchor.value.homes)
        return not anchor.has_dims, is_weight or homes.isdisjoint(anchor.value.homes)

    return sorted(found, key=distance)


def _from_references(frame: Frame, at: ast.expr) -> Iterator[Anchor]:
    module, named_here = frame.module, {*ast.walk(at)}
    for node, plain in frame.references.items():
        value = frame.evidence.refine(node, plain, at)
        weight = _weight_of(value)
        is_device = value.kind is Kind.DEVICE and isinstance(node, ast.Name)
        if not (value.sure and (value.is_tensor or weight or is_device)):
            continue
        if not _is_available(frame, node, value, at):
            continue
        text = module.source.segment(node)
        version = module.version(node) if isinstance(node, ast.Name) else None
        is_parameter = isinstance(version, Definition) and isinstance(version.node, ast.arg)
        order = 0 if is_device else 1 if is_parameter else 2 if version else 5 if weight else 3
        nearness = -1 if node in named_here else abs(position(at)[0] - position(node)[0])
        has_dims = is_device or bool(weight) or (value.rank != 0 and frame.evidence.shows_dims(node, value))
        device = text if is_device else f"{text}{weight}.device"
        yield Anchor(device, value, has_dims, (order, nearness))


def _is_available(frame: Frame, node: ast.expr, value: Value, at: ast.expr) -> bool:
    """Whether a reference, written at another place, would give the same object."""
    module = frame.module
    if root_of(node) is None or "\n" in module.source.segment(node):
        return False
    for name in (part for part in ast.walk(node) if isinstance(part, ast.Name)):
        owner = module.scope(name).owner(name.id)
        if owner is None or owner is module.index.top or owner is not module.scope(at).owner(name.id):
            return False
        if owner.node is frame.function:
            version = module.flow(at).version(name.id, at)
            if version is not module.version(name):
                return False
            if None in definitions(version) and not (version and accompanies(module, node, at)):
                return False
        elif not accompanies(module, node, at):
            return False
    if isinstance(node, ast.Name):
        return True
    assert isinstance(node, ast.Attribute | ast.Subscript)
    if frame.values.get(node.value, value).is_tensor or frame.evidence.is_rebound(node):
        return False
    return accompanies(module, node, at)


def _from_weights(frame: Frame) -> Iterator[Anchor]:
    """The weights that every instance has, on a replica too."""
    method = frame.method
    if method is None or method.receiver is None or not method.owner.is_module:
        return
    names = dict.fromkeys(name for cls in method.owner.lineage for name in cls.stores if name)
    for number, name in enumerate(names):
        if name.isidentifier() and _is_always_built(method.owner, name):
            value = frame.program.member(frame.receiver, name)
            weight = _weight_of(value)
            if value.sure and (weight or (value.is_tensor and value.classes)):
                yield Anchor(f"{method.receiver.arg}.{name}{weight}.device", value, True, (6, number))


def _is_always_built(cls: Class, name: str) -> bool:
    return any(
        store.method.node.name == "__init__"
        and store.method.owner.module.statement(store.node) in store.method.node.body
        for store in stores_of(cls, name)
    )


def _weight_of(layer: Value) -> str:
    """The path from a built-in layer to a weight of it, or nothing."""
    if layer.kind is not Kind.OBJECT:
        return ""
    if layer.classes == {"Sequential"} and layer.ordered:
        inner = _weight_of(layer.items[0])
        return inner and f"[0]{inner}"
    weights = {layer_weight(cls) if isinstance(cls, str) else None for cls in layer.classes}
    return f".{weights.pop()}" if len(weights) == 1 and None not in weights else ""
