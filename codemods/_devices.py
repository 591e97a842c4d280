"""What the device rules share: writing a placement, and explaining a plan."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace

from rewriter.analysis.calls import argument
from rewriter.analysis.devices import operators
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.groups import Group
from rewriter.analysis.devices.plans import Placement, Plan, plans
from rewriter.analysis.devices.spellings import cast_to, device_argument, factory_name, legacy_type
from rewriter.analysis.devices.trace import Contact
from rewriter.analysis.devices.values import Role
from rewriter.analysis.module import Module
from rewriter.analysis.torch_api import CASTS
from rewriter.rules import Finding, Grade, Note, Skip
from rewriter.source.calls import add_keyword, append_method, change_call, drops_comment
from rewriter.source.edits import Edit
from rewriter.source.text import Span

_CONSEQUENCES = {
    Contact.OPERATOR: 'raises "Expected all tensors to be on the same device"',
    Contact.INDEXED: 'raises "indices should be either on cpu or on the same device as the '
    'indexed tensor"',
    Contact.FILLED: "copies each stored value between devices, and the result or its backward "
    'pass can raise "Expected all tensors to be on the same device"',
    Contact.COPIED: "copies it to the GPU at every use",
    Contact.PASSED: 'lets the callee raise "Expected all tensors to be on the same device"',
    Contact.REPLACES: 'makes the next call raise "Expected all tensors to be on the same device"',
    Contact.RESULT: 'makes the caller raise "Expected all tensors to be on the same device"',
}
_MAX_NOTES = 3
_MAX_QUOTE = 40


def findings(
    module: Module, role: Role, describe: Callable[[Plan], Finding]
) -> Iterator[Finding | Skip]:
    """A result for each group with this role."""
    for plan in (plan for plan in plans(module) if plan.group.role is role):
        group = plan.group
        result = describe(plan) if group.faults else None
        # A fixed device may be the only one in use, so that is no fault to report.
        if result and (result.edits or (group.raises and role is not Role.PINNED)):
            yield result
        else:
            yield Skip(_origin(module, group), plan.reason or "it cannot be rewritten cleanly")


def finding(
    module: Module,
    plan: Plan,
    fault: str,
    edits: list[Edit],
    remedy: str = "",
    grade: Grade = Grade.SAFE,
) -> Finding:
    """`fault` says where the tensor is, and when that goes wrong."""
    group = plan.group
    devices = " and ".join(dict.fromkeys(f"`{p.device}`" for p in plan.placements))
    if drops_comment(module.source, edits):
        edits, plan = [], replace(plan, reason="a comment would be lost")
    if not edits:
        grade, remedy = Grade.REPORT, f"move it by hand, since {plan.reason}"
    elif not remedy:
        remedy = f"put it on {devices}"
        if any(placement.is_guarded for placement in plan.placements):
            grade, remedy = Grade.GUARDED, f"{remedy} (a `Tensor` annotation would allow `.device`)"
    message = f"{fault}, this {_CONSEQUENCES[group.faults[0].contact]}: {remedy}"
    notes = tuple(dict.fromkeys(_notes(module, group)))
    return Finding(_origin(module, group), message, grade, tuple(edits), notes=notes)


def _notes(module: Module, group: Group) -> Iterator[Note]:
    for site in group.sites:
        span = _span(module, site.frame, site.node)
        if span and span != _origin(module, group):
            yield Note(span, "this tensor goes with it")
    for meeting in group.faults[:_MAX_NOTES]:
        other = meeting.frame.text(meeting.other.node)
        other = (
            f"`{other}`" if len(other) <= _MAX_QUOTE and "\n" not in other else "the other tensor"
        )
        if span := _span(module, meeting.frame, meeting.node):
            is_result = meeting.contact is Contact.RESULT
            yield Note(span, "it is returned here" if is_result else f"it meets {other} here")


def _origin(module: Module, group: Group) -> Span:
    sites = sorted(group.sites, key=lambda site: site.role is not group.role)
    return next(filter(None, (_span(module, site.frame, site.node) for site in sites)))


def _span(module: Module, frame: Frame, node: ast.expr | ast.stmt) -> Span | None:
    """Where a node is or, if that is another file, the call in this file that leads to it."""
    if frame.module is module:
        return module.source.span(node)
    return _span(module, frame.caller, frame.call) if frame.caller and frame.call else None


def edits_from_cpu(module: Module, plan: Plan) -> list[Edit]:
    """Put tensors that were on the CPU by default where the plan says."""
    return [edit for placement in plan.placements for edit in _from_cpu(module, placement)]


def _from_cpu(module: Module, placement: Placement) -> list[Edit]:
    node, device = placement.node, placement.device
    if placement.is_copy or not isinstance(node, ast.Call):
        return move(module, node, device)
    name = factory_name(module, node)
    if name is None:
        return retype(module, node, placement)
    is_drawn = _method_on(module, node, operators.RANDOM_DRAWS) is not None
    if name in operators.COMPUTED_FACTORIES | operators.DATA_FACTORIES and not is_drawn:
        return [add_keyword(module.source, node, "device", device)]
    # With `device=`, a random factory would draw other numbers.
    match argument(node, None, "requires_grad"):
        case None | ast.Constant(value=False):
            return move(module, node, device)
        case wanted:  # The copy must be the leaf.
            flag = "" if isinstance(wanted, ast.Constant) else module.source.segment(wanted)
            text = f".to({device}).requires_grad_({flag})"
            return [change_call(module.source, node, without=[wanted], then=text)]


def retype(module: Module, call: ast.Call, placement: Placement) -> list[Edit]:
    """Turn `.type(torch.FloatTensor)` and its kin into a cast, after a move if one is needed."""
    named = device_argument(module, call)
    legacy = named and legacy_type(module, named)
    assert named and legacy
    if placement.came_from_there:
        return [change_call(module.source, call, cast_to(legacy), without=[named])]
    cast = f".{cast_to(legacy)}()"
    return [change_call(module.source, call, "to", placement.device, [named], then=cast)]


def move(module: Module, node: ast.expr, device: str) -> list[Edit]:
    """Add `.to(device)`, after the casts, draws and slices that directly follow."""
    while True:
        parent = module.parent(node)
        if call := _method_on(module, node, {*CASTS, *operators.RANDOM_DRAWS, "zero", "fill"}):
            node = call
        elif isinstance(parent, ast.Subscript) and parent.value is node and _is_slicing(parent):
            node = parent
        else:
            break
    cast = _method_on(module, node, {"to"})
    if cast and len(cast.args) == 1 and device_argument(module, cast) is None:
        return [change_call(module.source, cast, "to", device)]
    return [append_method(module.source, node, parent, f".to({device})")]


def _method_on(module: Module, node: ast.expr, names: frozenset[str] | set[str]) -> ast.Call | None:
    """The call of one of these methods, or of its in-place form, on the node."""
    parent = module.parent(node)
    if isinstance(parent, ast.Attribute) and parent.attr.removesuffix("_") in names:
        call = module.parent(parent)
        return call if isinstance(call, ast.Call) and call.func is parent else None
    return None


def _is_slicing(node: ast.Subscript) -> bool:
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return isinstance(node.ctx, ast.Load) and all(
        isinstance(p, ast.Slice | ast.Constant) for p in parts
    )
