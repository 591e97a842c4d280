"""Which expression can give a device at a place in a function."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from rewriter.analysis.classes import Method
from rewriter.analysis.devices.control import accompanies, position, still_holds
from rewriter.analysis.devices.evidence import root_of
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.operators import layer_weight
from rewriter.analysis.devices.program import stores_of
from rewriter.analysis.devices.signatures import TENSOR_NAMES
from rewriter.analysis.devices.spellings import last_name
from rewriter.analysis.devices.values import Home, Kind, Role, Value
from rewriter.analysis.flow import definitions


class Form(enum.IntEnum):
    """Ways to write a device, from the one that reads best."""

    DEVICE = enum.auto()  # device
    PARAMETER = enum.auto()  # x.device
    LOCAL = enum.auto()
    PART = enum.auto()  # batch["x"].device
    WEIGHT = enum.auto()  # self.fc.weight.device
    GUARDED = enum.auto()  # x.device if isinstance(x, torch.Tensor) else None


@dataclass(frozen=True)
class Anchor:
    """An expression that is bound and gives a device, whenever the place is reached."""

    device: str  # As it is to be written: `x.device`.
    value: Value
    has_dims: bool  # A 0-dim tensor can be on the CPU while all that it meets is on a GPU.
    preference: tuple[Form, int]  # Then by distance in lines.

    @property
    def is_guarded(self) -> bool:
        return self.preference[0] is Form.GUARDED


def anchors_at(frame: Frame, at: ast.expr) -> Iterator[Anchor]:
    """All anchors at an expression, wherever they are. Weights come last, and cost most to find."""
    references = sorted(_from_references(frame, at), key=lambda anchor: anchor.preference)
    found = chain(references, _from_weights(frame))
    return (a for a in found if a.value.homes and a.value.homes == a.value.off_cpu)


def anchors_with(frame: Frame, at: ast.expr, homes: frozenset[Home]) -> list[Anchor]:
    """The anchors on the device of a tensor with these homes, the most direct first."""
    places = frame.trace.places(homes)
    found = [a for a in anchors_at(frame, at) if frame.trace.places(a.value.homes) <= places]

    def distance(anchor: Anchor) -> tuple[bool, bool, bool]:
        is_weight = all(home.role is Role.WEIGHT for home in anchor.value.homes)
        is_indirect = is_weight or homes.isdisjoint(anchor.value.homes)
        return not anchor.has_dims, anchor.is_guarded, is_indirect

    return sorted(found, key=distance)


def _from_references(frame: Frame, at: ast.expr) -> Iterator[Anchor]:
    named_here = {*ast.walk(at)}
    for node, known in frame.references.items():
        if known.kind in (Kind.PLAIN, Kind.CONTAINER) or not _is_available(frame, node, at):
            continue
        name = node.id if isinstance(node, ast.Name) else ""
        sources = definitions(frame.module.flow(at).version(name, at))
        is_local = any(sources) and frame.module.function(at) is frame.function
        value = frame.evidence.refine(node, frame.bound_by(sources) if is_local else known, at)
        text, has_dims = frame.text(node), True
        if value.sure and value.kind is Kind.DEVICE and name:
            form, device = Form.DEVICE, text
        elif value.sure and (weight := _weight_of(frame, value)):
            form, device = Form.WEIGHT, f"{text}{weight}.device"
        elif value.sure and value.is_tensor and not _may_lack_device(frame, node, value):
            is_parameter = all(source and isinstance(source.node, ast.arg) for source in sources)
            form = Form.PARAMETER if is_parameter else Form.LOCAL if name else Form.PART
            device, has_dims = f"{text}.device", frame.evidence.shows_dims(node, value)
        elif _takes_guard(frame, node, value):
            device = _guarded(frame, node, at)
            value = replace(value, sure=value.sure and value.is_tensor)
            form, has_dims = Form.GUARDED, value.sure and frame.evidence.shows_dims(node, value)
        else:
            continue
        nearness = -1 if node in named_here else abs(position(at)[0] - position(node)[0])
        yield Anchor(device, value, has_dims, (form, nearness))


def _may_lack_device(frame: Frame, node: ast.expr, value: Value) -> bool:
    """Tensors also combine with data frames and numpy 1's arrays, which have no `device`."""
    if value.kind is not Kind.ARRAY or frame.is_in_module or frame.evidence.reads_device(node):
        return False
    has_arrays = not frame.module.words.isdisjoint({"numpy", "pandas"})
    return has_arrays or not re.search(rf"\b({TENSOR_NAMES})\W*$", frame.text(node))


def _takes_guard(frame: Frame, node: ast.expr, value: Value) -> bool:
    """After the function's own test, a guard may stand just where it always gives None."""
    is_likely = value.is_tensor or value.presumed
    return is_likely and ((value.is_tensor and value.sure) or not frame.evidence.is_tested(node))


def _guarded(frame: Frame, node: ast.expr, at: ast.expr) -> str:
    """The device of a reference if it is a tensor, and otherwise None."""
    text, tensor = frame.text(node), frame.module.spelling("torch.Tensor", at)
    if tensor is None:
        return f'getattr({text}, "device", None)'  # Shorter, but TorchScript cannot compile it.
    return f"{text}.device if isinstance({text}, {tensor}) else None"


def _is_available(frame: Frame, node: ast.expr, at: ast.expr) -> bool:
    """Whether a reference, written at another place, would give the same object."""
    module = frame.module
    if root_of(node) is None or node.lineno != node.end_lineno:
        return False
    for name in (part for part in ast.walk(node) if isinstance(part, ast.Name)):
        owner = module.scope(name).owner(name.id)
        if (
            owner is None
            or owner is module.index.top
            or owner is not module.scope(at).owner(name.id)
        ):
            return False
        is_bound = False
        if owner.node is frame.function:
            version = module.flow(at).version(name.id, at)
            if version is None or not still_holds(version, module.version(name)):
                return False
            is_bound = None not in definitions(version)
        if not (is_bound or accompanies(module, node, at)):
            return False
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return True
    is_view = node.value in frame.values and frame.values[node.value].is_tensor
    return not is_view and not frame.evidence.is_rebound(node, at) and accompanies(module, node, at)


def _from_weights(frame: Frame) -> Iterator[Anchor]:
    """The weights that every instance has, on a replica too."""
    method = frame.method
    if method is None or method.receiver is None or not method.owner.is_module:
        return
    names = dict.fromkeys(name for cls in method.owner.lineage for name in cls.stores if name)
    for number, name in enumerate(names):
        value = frame.program.member(frame.receiver, name)
        weight = _weight_of(frame, value)
        is_weight = value.sure and (weight or (value.is_tensor and value.classes))
        if is_weight and name.isidentifier() and _is_always_built(method, name):
            yield Anchor(
                f"{method.receiver.arg}.{name}{weight}.device", value, True, (Form.WEIGHT, number)
            )


def _is_always_built(method: Method, name: str) -> bool:
    """Whether `__init__` sets the attribute on every path, before it can call the method."""
    stores = [
        store
        for store in stores_of(method.owner, name)
        if store.method.node.name == "__init__"
        and store.method.owner.module.statement(store.node) in store.method.node.body
    ]
    if not stores:
        return False
    lineage, built = method.owner.lineage, stores[0]
    pending: list[ast.AST] = [s for s in built.method.node.body if s.lineno <= built.node.lineno]
    others = (cls.methods.get("__init__") for cls in lineage if cls != built.method.owner)
    pending += [other.node for other in others if other]
    reached = {"__init__"}
    while pending:
        fresh = {last_name(node) for node in ast.walk(pending.pop())} - reached
        reached |= fresh
        pending += [
            cls.methods[name].node for cls in lineage for name in fresh & cls.methods.keys()
        ]
    return method.node.name not in reached


def _weight_of(frame: Frame, layer: Value) -> str:
    """The path from a built-in layer to a weight of it, or nothing."""
    # These leave `weight` a plain attribute, which is stale until the layer is next called.
    is_recomputed = frame.module.words & {
        "l1_unstructured",
        "ln_structured",
        "spectral_norm",
        "weight_norm",
    }
    if layer.kind is not Kind.OBJECT or is_recomputed:
        return ""
    if layer.classes == {"Sequential"} and layer.ordered:
        inner = _weight_of(frame, layer.items[0])
        return inner and f"[0]{inner}"
    weights = {layer_weight(cls) if isinstance(cls, str) else None for cls in layer.classes}
    return f".{weights.pop()}" if len(weights) == 1 and None not in weights else ""
