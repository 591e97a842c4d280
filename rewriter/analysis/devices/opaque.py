"""Calls whose code is not at hand: what they are taken to need, and to give."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.spellings import factory_name, names_lengths
from rewriter.analysis.devices.trace import Contact, Fate, Meeting, Operand
from rewriter.analysis.devices.values import FOLLOWING, PLAIN, Kind, Role, Value

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

# Callees that may well move a tensor, or take it off its device.
_NOT_OPERATORS = (
    r"(?i)cpu|cuda|gpu|device|numpy|host|load|length|_lens?\b|shape|size|save|dump|write|plot|show|"
    r"print|logg|\blog\b|draw|visual|assert|check|dataset|distributed|export"
)


def call(frame: Frame, node: ast.Call, arguments: list[Operand]) -> Value:
    """The result is taken to be where the first tensor is, and so are some other arguments."""
    inputs = [Operand(a.node, leaf) for a in arguments for leaf in a.value.leaves()]
    is_layer = _calls_layer(frame, node)
    leader = next((o for o in inputs if _leads(o.value, is_layer and o is inputs[0])), None)
    if re.search(_NOT_OPERATORS, frame.text(node.func)):
        leader = None
    for operand in (operand for operand in inputs if operand.value.sites):
        if leader and _goes_with_leader(frame, node, operand, leader, is_layer):
            frame.trace.meet(Meeting(Contact.PASSED, frame, node, operand, leader))
        else:
            frame.trace.note(Fate.ESCAPES, operand.value)
    if leader:
        return Value(Kind.UNKNOWN, leader.value.homes, uniform=True, presumed=is_layer)
    return derived(node, (operand.value for operand in inputs))


def as_operand(operand: Operand) -> Operand:
    """A layer's result is most likely a tensor where it is used in arithmetic."""
    if operand.value.kind is Kind.UNKNOWN and operand.value.presumed:
        return Operand(operand.node, replace(operand.value, kind=Kind.ARRAY, sure=False))
    return operand


def derived(node: ast.AST, sources: Iterable[Value]) -> Value:
    """Something unknown that was computed from these, and may be on another device."""
    roles = {home.role for value in sources for leaf in value.leaves() for home in leaf.homes}
    return Value.at(Kind.UNKNOWN, Role.INPUT if roles & FOLLOWING else Role.OPAQUE, node)


def _leads(value: Value, is_layer_input: bool) -> bool:
    return (
        bool(value.homes) and value.homes == value.off_cpu and (value.is_tensor or is_layer_input)
    )


def _calls_layer(frame: Frame, node: ast.Call) -> bool:
    """Whether a module calls something that it holds, for its result."""
    callee = frame.values.get(node.func, PLAIN)
    is_held = any(home.role in (Role.WEIGHT, Role.STORED) for home in callee.homes)
    is_used = not isinstance(frame.module.parent(node), ast.Expr)
    return is_held and frame.is_in_module and is_used and not _calls_library(frame, node)


def _calls_library(frame: Frame, node: ast.Call) -> bool:
    """Whether the callee is a global: an import, or a kernel that is launched on a grid."""
    root = node.func
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    module = frame.module
    return isinstance(root, ast.Name) and module.scope(root).owner(root.id) is module.index.top


def _is_made_like(value: Value, leader: Value) -> bool:
    """Whether a tensor was given the dtype of one that is beside the leader."""
    return all(
        site.frame.trace.places(site.lender.homes) & site.frame.trace.places(leader.homes)
        for site in value.sites
    )


def _goes_with_leader(
    frame: Frame, node: ast.Call, operand: Operand, leader: Operand, is_layer: bool
) -> bool:
    """Lengths, offsets and other host data are what callees take on the CPU."""
    value = operand.value
    keyword = next((k.arg for k in node.keywords if k.value is operand.node), "")
    words = f"{keyword} {frame.text(operand.node)}"
    if value.may_be_scalar or names_lengths(words):
        return False
    if _is_made_like(value, leader.value) or (is_layer and (value.rank != 1 or "mask" in words)):
        return True
    holds_no_data = all(
        factory_name(site.frame.module, site.node) in operators.COMPUTED_FACTORIES - {"full"}
        and Fate.WRITTEN not in frame.trace.fates[site]
        for site in value.sites
    )
    is_counts = value.rank == 1 and value.integral
    return (
        holds_no_data
        and not is_counts
        and (
            is_layer
            or (
                _calls_library(frame, node)
                and not frame.module.project.resolve(frame.module, node.func)
            )
        )
    )
