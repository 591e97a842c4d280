"""The vectorizer's entry point in the worker: a candidate in, a verified fix or a reason out."""

from __future__ import annotations

from functools import lru_cache

import torch

from rewriter.analysis.module import Module
from rewriter.analysis.project import Projects, UnreadableProject
from rewriter.rules import Finding, Grade, Skip
from rewriter.source.text import Source
from rewriter.vectorize.candidates import candidates
from rewriter.vectorize.compose import compose
from rewriter.vectorize.job import job_for
from rewriter.vectorize.plan import Plan, best_plan
from rewriter.vectorize.refusal import Refusal, headline
from rewriter.vectorize.region import Loop, region
from rewriter.vectorize.request import Reply, Request
from rewriter.verify.job import Status, Verdict
from rewriter.verify.verifier import verify


def vectorize(request: Request, device: torch.device) -> Reply:
    module = _module(request.source, request.project)
    node = next(node for node in candidates(module) if module.source.span(node) == request.span)
    try:
        plan = best_plan(module, region(module, node), request.unsafe)
        composed = compose(plan)
    except Refusal as refusal:
        return refusal.skip(module.source, node)
    except UnreadableProject as error:
        return Refusal(str(error)).skip(module.source, node)
    verdict, span = verify(job_for(plan, composed), device), headline(module.source, node)
    if verdict.status != Status.PASSED:
        reason = f"the loop stays: its rewrite failed verification ({verdict.status})"
        return Skip(span, f"{reason}: {verdict.detail}", request.unsafe or not plan.site.bold)
    grade, message = _graded(plan)
    return Finding(span, message, grade, composed.edits, _evidence(verdict))


@lru_cache(maxsize=1)
def _projects(serial: int) -> Projects:
    return Projects()


@lru_cache(maxsize=1)
def _module(source: Source, serial: int) -> Module:
    return _projects(serial).open(source)


def _graded(plan: Plan) -> tuple[Grade, str]:
    what = "loop" if isinstance(plan.region.node, Loop) else "comprehension"
    message = f"this {what} takes one item at a time, where tensor operations can take all"
    if not plan.checks.facts:
        return Grade.SAFE, message
    if not plan.keeps_loop:
        return Grade.UNSAFE, f"{message}; the fix asserts `{' and '.join(plan.checks.facts)}`"
    checked = " and ".join(f"`{o.text}`" for o in plan.site.operands.values() if o.checked)
    advice = f"annotate {checked} first to get the fix without the type check"
    return Grade.GUARDED, f"{message}; the {what} stays as a fallback, so {advice}"


def _evidence(verdict: Verdict) -> str:
    trials = f"{verdict.trials} trials, largest error {verdict.largest_error:.2g}"
    return f"verified on {verdict.device}: {trials}"
