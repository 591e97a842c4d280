"""From a region to batched code: trace, test dependences, batch and simplify.

The plainest code needs facts that the source may not show, so this tries, in order: broadcasting,
`torch.vmap`, and both again with likely facts added to a type check that is needed anyway.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
from dataclasses import dataclass, field

from rewriter.analysis.facts.sizes import product
from rewriter.analysis.module import Module
from rewriter.vectorize import demands, dependences, operands
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.walk import batch
from rewriter.vectorize.buffers import drop_buffers
from rewriter.vectorize.checks import Checks, checks_for, note_what_needs_trips
from rewriter.vectorize.graph import info
from rewriter.vectorize.learning import learn_from_body
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.region import Loop, Region
from rewriter.vectorize.simplify import simplify
from rewriter.vectorize.site import Retrace, Site
from rewriter.vectorize.trace import carried
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.statements import trace

# Up to this many trips, batching saves no more than its own set-up costs.
_FEW_TRIPS = 4


@dataclass
class Plan:
    site: Site
    region: Region
    code: Code
    checks: Checks
    result_name: str  # For the value of a comprehension.
    dropped: dict[str, ast.stmt] = field(default_factory=dict)  # Buffers, and what made them.

    @property
    def keeps_loop(self) -> bool:
        """Whether the loop stays as the `else` of a check."""
        return bool(self.checks.facts) and not self.site.bold


def best_plan(module: Module, region: Region, unsafe: bool) -> Plan:
    """The safest plan there is. With `unsafe`, an `assert` is preferred to a second code path."""
    try:
        plan = _plan(module, region, bold=False)
    except NeedsFacts as refusal:
        try:
            return _plan(module, region, bold=True)
        except Refusal:
            advice = "an annotation, an assert or unpacking a shape can show more"
            raise Refusal(f"{refusal}; {advice}", refusal.at) from None
    if unsafe and plan.keeps_loop:
        with contextlib.suppress(Refusal):
            return _plan(module, region, bold=True)
    return plan


def _plan(module: Module, region: Region, bold: bool) -> Plan:
    guarded: Plan | None = None
    refusals: list[Refusal] = []
    for likely, may_map in ((False, False), (False, True), (True, False), (True, True)):
        if guarded and may_map and not likely:
            continue  # `vmap` is only a fallback, so it would change nothing.
        try:
            plan = _attempt(Site(module, region.statement, bold, may_map, likely), region)
        except Refusal as refusal:
            if not (guarded or refusals or isinstance(refusal, NeedsFacts)):
                raise
            refusals.append(refusal)
            continue
        if likely or not plan.checks.facts:
            return plan
        guarded = plan
    if guarded:
        return guarded
    raise refusals[0]


def _attempt(site: Site, region: Region) -> Plan:
    site.loop_names, site.results = _own_names(site, region), tuple(region.results)
    while True:  # Each `Retrace` narrows a type or a rank, so this ends.
        site.begin()
        name = _result_name(site, region)
        with contextlib.suppress(Retrace):
            record = trace(site, region, name)
            code = _batched(record)
            break
    if site.assumptions and not site.has_checks:
        raise NeedsFacts(f"the source does not show that `{next(iter(site.assumptions))}`")
    simplify(code)
    plan = Plan(site, region, code, checks_for(record, code), name)
    if not plan.checks.trips and not plan.keeps_loop:
        plan.dropped = drop_buffers(record, code)
    return plan


def _batched(record: Recorder) -> Code:
    learn_from_body(record)
    asked = demands.analyse(record)
    operands.classify(record, asked)
    _require_worthwhile(record, asked)
    operands.require_likely_tensors(record, asked)
    if record.site.likely and record.site.has_checks:
        operands.assume_likely_ranks(record, asked)
    note_what_needs_trips(record, asked)
    dependences.check(record)
    return batch(record, asked)


def _require_worthwhile(record: Recorder, asked: demands.Demands) -> None:
    accesses = (n for n in record.nodes(g.LOAD, g.STORE) if n in asked and info(n).axes)
    over_tensor = any(record.fact(access.args[0]).is_tensor for access in accesses)
    if not over_tensor and not record.nodes(g.STACK_OVER):
        raise Refusal("it does not run over the elements of a tensor")
    trips = product(record.site.meaning(axis.count) for axis in record.axes).constant
    if trips is not None and trips <= _FEW_TRIPS:
        raise Refusal(f"it makes only {trips} trips")


def _own_names(site: Site, region: Region) -> frozenset[str]:
    """The variables that belong to the loop alone, so that the new code may use their names."""
    if isinstance(region.node, Loop):
        return frozenset(carried.assigned(region.node)).difference(region.results)
    scope = site.module.scope(region.statement)
    names = (node for node in ast.walk(region.node) if isinstance(node, ast.Name))
    bound = (name.id for name in names if isinstance(name.ctx, ast.Store))
    return frozenset(
        name for name in bound if not scope.owner(name) and not hasattr(builtins, name)
    )


def _result_name(site: Site, region: Region) -> str:
    if not isinstance(region.node, ast.Call):
        return ""
    match region.statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if value is region.node:
            if not any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(value)):
                return name
    return site.new_name("total" if ast.unparse(region.node.func) == "sum" else "stacked")
