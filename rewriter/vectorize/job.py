"""Describes a rewrite to the verifier."""

from __future__ import annotations

import ast
import copy
import re

from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.storage import is_private
from rewriter.analysis.scopes import parameters
from rewriter.vectorize.compose import Composed
from rewriter.vectorize.layers import stand_in
from rewriter.vectorize.plan import Plan
from rewriter.vectorize.site import Operand, Site
from rewriter.verify.job import Admits, Input, Job

_SYMBOL = re.compile(r"\b[nst]\d+\b")


def job_for(plan: Plan, composed: Composed) -> Job:
    site, region = plan.site, plan.region
    inputs = {
        text: _input(site, found)
        for text, found in site.operands.items()
        if text not in plan.dropped
    }
    results = (
        *region.results,
        *(joined.name for joined in region.lists),
        *plan.dropped,
        plan.result_name,
    )
    used = set(_SYMBOL.findall(repr(inputs)))
    known = [str(size) for size in site.symbols.at_least_zero]
    given = [f"{text} >= 0" for text in known if set() < set(_SYMBOL.findall(text)) <= used]
    guard = " and ".join(plan.checks.guard) if plan.checks.facts else None
    options = {
        text: f"option_{k}_"
        for k, text in enumerate(inputs)
        if isinstance(site.operands[text].syntax, ast.Compare)
    }
    inputs = {options.get(text, text): described for text, described in inputs.items()}
    old, new = (
        _with_options(_with_helpers(site, text), options) for text in (composed.old, composed.new)
    )
    return Job(old, new, inputs, tuple(filter(None, results)), site.imports, tuple(given), guard)


def _input(site: Site, found: Operand) -> Input:
    # Whatever fails a check takes the loop, so only what the rewrite takes on trust is narrowed.
    kind = found.declared.kind if found.checked or found.converted else found.kind
    fact = site.symbols.settled(found.declared)
    if found.rank is not None and not site.bold:
        kind = found.kind
    private = fact.is_tensor and is_private(site.facts, found.syntax, site.statement)
    return _described(site, fact, kind, found.integers, private, found.tied_device)


def _described(
    site: Site, fact: Fact, kind: Kind, index: bool = False, private: bool = False, device: str = ""
) -> Input:
    admits = Admits(0)
    for name in ("TENSOR", "ARRAY", "LIST", "INT", "FLOAT", "BOOL", "DTYPE", "DEVICE"):
        admits |= Admits[name] if Kind[name] in kind else Admits(0)
    if fact.layer:
        return Input(Admits.LAYER, layer=stand_in(fact.layer))
    if Kind.TENSOR in kind and Kind.OTHER in kind:
        admits = Admits.DATA
    return Input(
        admits or Admits.DATA,
        shape=str(fact.shape) if kind & (Kind.SHAPED | Kind.LIST) else None,
        value=str(fact.value) if fact.value and Kind.INT in kind else None,
        dtype=fact.dtype or None,
        device=device or fact.device or None,
        item=_described(site, fact.item, fact.item.kind) if fact.item else None,
        index=index,
        private=private,
        contiguous=fact.contiguous,
    )


def _with_options(text: str, options: dict[str, str]) -> str:
    """Let the verifier try a test such as `mode == "sum"` both ways, as one bool."""
    text = ast.unparse(ast.parse(text))
    for test in sorted(options, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(test)}(?!\w)", options[test], text)
    return text


def _with_helpers(site: Site, text: str) -> str:
    """Define the helpers that the code calls, methods as plain functions."""
    definitions = []
    for spelling, (function, receiver) in site.helpers.items():
        plain = copy.deepcopy(function)
        plain.name, plain.decorator_list, plain.returns = spelling.replace(".", "__"), [], None
        plain.args.args = [parameter for parameter in plain.args.args if parameter.arg != "self"]
        for parameter in parameters(plain.args):
            parameter.annotation = None
        definitions.append(re.sub(r"\bself\.", f"{receiver}.", ast.unparse(plain)))
    text = "\n".join([*definitions, text])
    for spelling in site.helpers:
        text = re.sub(rf"\b{re.escape(spelling)}\b(?!\.)", spelling.replace(".", "__"), text)
    return text
