"""Where a function's caller expects its results."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.anchors import anchors_at, anchors_with
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.spellings import factory_name, names_lengths
from rewriter.analysis.devices.trace import Contact, Fate, Meeting, Operand
from rewriter.analysis.devices.values import Kind, Site, Value

# These give the first state of a recurrent layer, to a caller that passes it back in.
_STATE_MAKERS = r"(?i)(init|zero|begin|start|reset|blank|empty).*(hidden|state)"


def result_meetings(root: Frame) -> Iterator[Meeting]:
    """A CPU result meets what other paths return in its place, or else a module's input."""
    for slot in _slots(root):
        for result in slot:
            sites = [site for site in result.value.sites if site.on_cpu]
            if not sites or names_lengths(root.text(result.node)):
                continue
            expected = [other.value for other in slot if other.value.off_cpu]
            if not any(map(_holds_host_data, sites)):
                expected += _expected_anyway(root, result.node) + _models(sites)
            site = min(sites, key=root.trace.sites.index)
            at_hand = [v for v in expected if anchors_with(site.frame, site.node, v.off_cpu)]
            for value in (at_hand or expected)[:1]:
                other = Operand(result.node, Value(Kind.TENSOR, value.off_cpu))
                yield Meeting(Contact.RESULT, root, result.node, result, other)


def _slots(root: Frame) -> list[list[Operand]]:
    """For each position in the result, the tensors that the `return` statements put there."""
    slots: dict[int, list[Operand]] = defaultdict(list)
    for returned in root.returns:
        parts = returned.node.elts if isinstance(returned.node, ast.Tuple) else [returned.node]
        for number, part in enumerate(parts):
            value = root.values[part]
            # The entries of a list or dict need not be together, unless torch gathers them.
            leaves = value.leaves() if root.is_forward else [value]
            known = (leaf for leaf in leaves if leaf.is_tensor or leaf.kind is Kind.UNKNOWN)
            slots[number] += [Operand(part, leaf) for leaf in known]
    return list(slots.values())


def _expected_anyway(root: Frame, at: ast.expr) -> list[Value]:
    """The tensors that a result is to be beside, whatever else the function returns."""
    if re.search(_STATE_MAKERS, root.name):
        return [anchor.value for anchor in anchors_at(root, at) if "weight_ih" in anchor.device]
    if not root.is_forward or root.method is None or root.program.is_spread(root.method.owner):
        return []
    if re.search(r"\.(tolist|item|numpy)\(", root.text(root.method.node)):
        return []  # It works on the host, and may well answer there.
    return [anchor.value for anchor in anchors_at(root, at) if anchor.value.sure]


def _models(sites: list[Site]) -> list[Value]:
    """The tensors that lend a constant their dtype, so that it can be used with them."""
    is_constant = all(
        site.frame.values[site.node].rank != 0 and Fate.WRITTEN not in site.frame.trace.fates[site]
        for site in sites
    )
    lenders = (site.lender for site in sites if is_constant and not site.is_read)
    return [lender for lender in lenders if lender.is_tensor and lender.homes == lender.off_cpu]


def _holds_host_data(site: Site) -> bool:
    """Whether a tensor is made of numbers that Python or numpy worked out."""
    trace = site.frame.trace
    if site.frame.values[site.node].rank == 1 and Fate.WRITTEN in trace.fates[site]:
        return not (trace.meetings[site] or site.lender.homes)
    name = factory_name(site.frame.module, site.node)
    if name not in operators.DATA_FACTORIES | operators.HOST_FACTORIES:
        return False
    data = getattr(site.node, "args", [])
    return any(isinstance(part, ast.Name) for argument in data for part in ast.walk(argument))
