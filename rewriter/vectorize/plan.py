"""From a region to batched code: trace, test dependences, batch and simplify.

The plainest code needs facts that the source may not show, so this tries, in order: broadcasting,
`torch.vmap`, and both again behind a run-time check.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from torch import fx

from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.analysis.facts.sizes import product
from rewriter.analysis.module import Module
from rewriter.vectorize import demands, dependences, hints
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.walk import batch
from rewriter.vectorize.buffers import drop_buffers
from rewriter.vectorize.checks import Checks, checks_for
from rewriter.vectorize.graph import info
from rewriter.vectorize.memory import grows
from rewriter.vectorize.refusal import NeedsFacts, Refusal, quote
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


def make_plan(module: Module, region: Region, bold: bool) -> Plan:
    """Raises `Refusal`. `bold` allows facts that only an `assert` can vouch for."""
    guarded: Plan | None = None
    reason: Refusal | None = None
    for likely, may_map in ((False, False), (False, True), (True, False), (True, True)):
        if guarded and may_map and not likely:
            continue
        try:
            plan = _attempt(Site(module, region.statement, bold, may_map, likely), region)
        except NeedsFacts as error:
            reason = reason or error
            continue
        if likely or not plan.checks.facts:
            return plan
        guarded = guarded or plan
    if guarded:
        return guarded
    assert reason is not None
    raise Refusal(
        f"{reason}; an annotation, an assert or unpacking a shape can show more", reason.at
    )


def _attempt(site: Site, region: Region) -> Plan:
    site.loop_names = frozenset(_own_names(site, region))
    site.results = tuple(region.results)
    while True:  # Each `Retrace` narrows a type or a rank, so this ends.
        site.begin()
        name = _result_name(site, region)
        try:
            record = trace(site, region, name)
            asked = demands.analyse(record)
            _require_worthwhile(record, asked)
            if site.likely and site.has_checks:
                _assume_likely_ranks(record, asked)
            dependences.check(record)
            code = batch(record, asked)
        except Retrace:
            continue
        if site.assumptions and not site.has_checks:
            raise NeedsFacts(f"the source does not show that `{next(iter(site.assumptions))}`")
        simplify(code)
        plan = Plan(site, region, code, checks_for(record, code), name)
        if not plan.checks.trips and (site.bold or not plan.checks.facts):
            plan.dropped = drop_buffers(record, code)
        return plan


def _own_names(site: Site, region: Region) -> set[str]:
    """The variables that belong to the loop alone."""
    if isinstance(region.node, Loop):
        return set(carried.assigned(region.node)) - set(region.results)
    inside = set(ast.walk(region.node))
    function = site.module.function(region.node)
    assert function is not None
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name | ast.arg)]
    own = {
        n.id
        for n in names
        if isinstance(n, ast.Name) and n in inside and isinstance(n.ctx, ast.Store)
    }
    scope = site.module.scope(region.statement)
    return {name for name in own if scope.owner(name) is None}


def _result_name(site: Site, region: Region) -> str:
    if not isinstance(region.node, ast.Call):
        return ""
    match region.statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if value is region.node:
            if not any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(value)):
                return name
    return site.new_name("total" if ast.unparse(region.node.func) == "sum" else "stacked")


def _require_worthwhile(record: Recorder, asked: dict[fx.Node, demands.Demand]) -> None:
    accesses = [n for n in asked if g.operation(n) in (g.LOAD, g.STORE) and info(n).axes]
    makes_tensor = any(g.operation(node) == g.STACK_OVER for node in asked)
    if not makes_tensor and not any(record.fact(node.args[0]).is_tensor for node in accesses):
        raise Refusal("it does not run over the elements of a tensor")
    trips = product(record.site.meaning(axis.count) for axis in record.axes).constant
    if trips is not None and trips <= _FEW_TRIPS:
        raise Refusal(f"it makes only {trips} trips")
    for text, found in record.site.operands.items():
        own = [node for node in accesses if info(g.operand(node)).spelling == text]
        if (
            found.checked
            and found.kind == Kind.TENSOR
            and own
            and not found.declared.within(Kind.SHAPED)
        ):
            if not any(_suggests_tensor(record, node, asked, accesses) for node in own):
                raise Refusal(
                    f"{quote(found.syntax)} may be a list; annotate it as a tensor if it is one",
                    found.syntax,
                )


def _suggests_tensor(
    record: Recorder, access: fx.Node, asked: dict[fx.Node, demands.Demand], accesses: list[fx.Node]
) -> bool:
    """A check is worth writing only where it is likely to pass."""
    site, syntax = record.site, info(access).syntax
    found = site.operands[info(g.operand(access)).spelling]
    if (
        isinstance(syntax, ast.Subscript) and isinstance(syntax.slice, ast.Tuple)
    ) or hints.is_tensor(site, found.syntax):
        return True
    own_length = found.declared.shape.size(0)
    counts = [site.meaning(axis.count) for axis in info(access).axes]
    if not any(str(own_length) in map(str, count.atoms()) for count in counts):
        # The trips are counted by something else, so the items line up with that.
        return (
            asked[access].single
            or found.index
            or any(
                _is_sure_tensor(record, n) and info(access).axes <= info(n).axes for n in accesses
            )
        )
    # Lists are often just copied, or used as indices. Arithmetic on items of one shape is telling.
    computed = (
        g.operation(access) == g.LOAD
        and not found.integers
        and any(
            g.operation(user) not in (g.STORE, g.STACK_OVER, "python.int") for user in access.users
        )
    )
    return computed and (
        len(g.indices(access)) > 1
        or any(g.operation(n) == g.STORE for n in accesses)
        or (
            len({g.operand(n) for n in accesses}) > 1
            and not any(g.operation(n) == g.SUM_OVER for n in asked)
        )
    )


def _is_sure_tensor(record: Recorder, access: fx.Node) -> bool:
    found = record.site.operands.get(info(g.operand(access)).spelling)
    return found is None or not found.checked or found.declared.within(Kind.SHAPED)


def _assume_likely_ranks(record: Recorder, asked: dict[fx.Node, demands.Demand]) -> None:
    """Where a check is needed anyway, let it also say that single elements have no dims."""
    site, learnt = record.site, False
    for node in asked:
        found = (
            site.operands.get(info(g.operand(node)).spelling)
            if g.operation(node) == g.LOAD
            else None
        )
        if (
            found is None
            or (not found.checked and not site.bold)
            or record.fact(node).shape.rank is not None
        ):
            continue
        text, used = info(g.operand(node)).spelling, g.indices(node)
        scalar = all(record.fact(index).within(WHOLE) for index in used)
        rank = hints.documented_rank(site, found.syntax)
        weighs = any(g.operation(user) == "mul" and grows(record, user) for user in node.users)
        if (
            scalar
            and (asked[node].rank == 0 or found.index or weighs)
            and not record.fact(node).shape.dims
        ):
            rank = len(used) if asked[node].rank == 0 or rank is None else rank
        if rank is not None and rank >= len(record.fact(node.args[0]).shape.dims):
            site.assume_rank(text, rank)
            learnt = True
    if learnt:
        raise Retrace
