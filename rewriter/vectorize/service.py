"""The vectorizer's entry point in the worker: one candidate in, a verified finding or a reason out."""

from __future__ import annotations

import ast
from functools import lru_cache

import torch

from rewriter.analysis.module import Module
from rewriter.analysis.project import Projects, UnreadableProject
from rewriter.rules import Finding, Grade, Skip
from rewriter.source.text import Source
from rewriter.vectorize.compose import compose
from rewriter.vectorize.job import job_for
from rewriter.vectorize.plan import Plan, make_plan
from rewriter.vectorize.refusal import Refusal, headline
from rewriter.vectorize.region import Candidate, Region, candidates, region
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
    verdict = verify(job_for(plan, composed), device)
    if verdict.status != Status.PASSED:
        reason = f"the loop stays, since the verifier's verdict on its rewrite was: {verdict.status}: {verdict.detail}"
        return Skip(
            headline(module.source, node), reason, unverified=not plan.site.bold or request.unsafe
        )
    grade, message = _graded(plan, node)
    return Finding(
        headline(module.source, node), message, grade, composed.edits, _evidence(verdict)
    )


def best_plan(module: Module, found: Region, unsafe: bool) -> Plan:
    """The safest plan there is. With `unsafe`, an `assert` is preferred to a second code path."""
    try:
        plan = make_plan(module, found, bold=False)
    except Refusal as refusal:
        try:
            return make_plan(module, found, bold=True)
        except Refusal:
            raise refusal from None
    return make_plan(module, found, bold=True) if unsafe and plan.checks.facts else plan


@lru_cache(maxsize=1)
def _projects(serial: int) -> Projects:
    return Projects()


@lru_cache(maxsize=1)
def _module(source: Source, serial: int) -> Module:
    return _projects(serial).open(source)


def _graded(plan: Plan, node: Candidate) -> tuple[Grade, str]:
    what = "comprehension" if isinstance(node, ast.Call | ast.Assign) else "loop"
    message, checks = (
        f"this {what} works on one item at a time, where tensor operations can take all",
        plan.checks,
    )
    if not checks.facts:
        return Grade.SAFE, message
    if plan.site.bold:
        return Grade.UNSAFE, f"{message}; the fix asserts `{' and '.join(checks.facts)}`"
    return (
        Grade.GUARDED,
        f"{message}; it stays as a fallback, which {checks.advice} first would avoid",
    )


def _evidence(verdict: Verdict) -> str:
    return f"verified on {verdict.device}: {verdict.trials} trials, largest error {verdict.largest_error:.2g}"
