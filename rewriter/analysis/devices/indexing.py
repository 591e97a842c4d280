"""Reads and writes by subscript. An index may be on the CPU, and a plain store copies."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.devices.trace import Contact, Fate, Meeting, Operand
from rewriter.analysis.devices.values import Kind, Value, container

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame


def read(frame: Frame, node: ast.Subscript, base: Operand) -> Value:
    value, parts = base.value, _parts(frame, node)
    arrays = _arrays(parts)
    if value.is_tensor:
        _index(frame, node, base, arrays, Contact.INDEXED)
        return _selected(value, parts, arrays)
    frame.trace.note(
        Fate.HOST if value.kind is Kind.NUMPY else Fate.ESCAPES, *(a.value for a in arrays)
    )
    if isinstance(node.slice, ast.Slice) or (arrays and value.kind is Kind.UNKNOWN):
        return container(value.items) if value.kind is Kind.CONTAINER else value
    key = getattr(node.slice, "value", None) if isinstance(node.slice, ast.Constant) else None
    if isinstance(key, str) and value.kind is Kind.UNKNOWN:
        return value.part(key)
    return value.item(
        key if isinstance(key, int) else -1 if frame.text(node.slice) == "-1" else None
    )


def write(frame: Frame, node: ast.Subscript, base: Operand, source: Operand) -> None:
    trace, arrays = frame.trace, _arrays(_parts(frame, node))
    trace.note(Fate.WRITTEN, base.value)
    # With only constants to store, a lone index may be a 0-dim label, which works from a GPU.
    doubtful = not source.value.is_tensor and len(arrays) == 1 and not _has_dims(frame, arrays[0])
    _index(frame, node, base, arrays, Contact.SCALAR if doubtful else Contact.INDEXED)
    if not source.value.is_tensor:
        return
    if arrays and not source.value.may_be_scalar:
        trace.combine(frame, node, [base, source], in_place=True)
        return
    trace.meet(Meeting(Contact.FILLED, frame, node, base, source, in_place=True))
    contact = Contact.SCALAR if source.value.may_be_scalar else Contact.COPIED
    trace.meet(Meeting(contact, frame, node, source, base))


def _has_dims(frame: Frame, index: Operand) -> bool:
    references = (node for node in ast.walk(index.node) if isinstance(node, ast.Name))
    return any(
        frame.values[n].is_tensor and frame.evidence.shows_dims(n, frame.values[n])
        for n in references
        if n in frame.values
    )


def _parts(frame: Frame, node: ast.Subscript) -> list[Operand]:
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return [frame.operand(part) for part in parts]


def _arrays(parts: list[Operand]) -> list[Operand]:
    """The indices that are tensors with dims."""
    leaves = (Operand(part.node, leaf) for part in parts for leaf in part.value.leaves())
    return [leaf for leaf in leaves if leaf.value.is_tensor and not leaf.value.may_be_scalar]


def _index(
    frame: Frame, node: ast.Subscript, base: Operand, arrays: list[Operand], contact: Contact
) -> None:
    written = isinstance(node.ctx, ast.Store)
    for index in arrays:
        frame.trace.tie(index.value, base.value)
        frame.trace.meet(Meeting(Contact.COPIED, frame, node, index, base))
        if index.value.off_cpu:
            frame.trace.meet(Meeting(contact, frame, node, base, index, in_place=written))


def _selected(base: Value, parts: list[Operand], arrays: list[Operand]) -> Value:
    if arrays:
        followed = [
            index.value.homes for index in arrays if index.value.homes == index.value.off_cpu
        ]
        homes = followed[0] if followed and not base.off_cpu else base.homes
        return replace(base, homes=homes, rank=None, element=False)
    kept = sum(
        isinstance(part.node, ast.Slice) or part.value.kind is Kind.CONTAINER for part in parts
    )
    constants = [part.node.value for part in parts if isinstance(part.node, ast.Constant)]
    added, dots = constants.count(None), constants.count(...)
    if base.rank is None:
        return replace(base, element=not (kept or added or dots))
    dropped = len(parts) - kept - added - dots
    rank = base.rank + added - dropped
    return replace(base, rank=rank if rank >= 0 else None, element=rank < 0)
