"""A Python loop over the elements of a tensor, which whole-tensor operations can replace.

Each trip of such a loop launches operators of its own and adds nodes to the autograd graph, so
the loop is often tens of times slower than the same work done at once.

Before:

    out = torch.zeros_like(x)
    for i in range(1, len(x)):
        out[i] = x[i] - x[i - 1]

After:

    out = torch.zeros_like(x)
    out[1:] = x[1:] - x[:-1]

Every rewrite is first run against the loop, on inputs that cover what the source admits, and is
dropped unless values, dtypes, gradients, aliasing and devices agree.

If an operand might be a list or a numpy array, the fix is guarded: it checks the type, and keeps
the loop as the `else`. Annotate the operand first to get the plain form. With --unsafe-fixes the
check becomes an `assert`.

Loops whose trips depend on each other, draw random numbers or have other effects are left alone.
--explain-skips gives the reason for each.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rewriter.rules import Context, Finding, Grade, Rule, Skip
from rewriter.vectorize import request
from rewriter.vectorize.candidates import candidates
from rewriter.vectorize.refusal import Refusal, headline
from rewriter.vectorize.region import Candidate, region
from rewriter.vectorize.screen import screen
from rewriter.worker.client import WorkerLost


def find(context: Context) -> Iterator[Finding | Skip]:
    module = context.module
    if "torch" not in module.source.text:
        return
    rewritten: set[ast.AST] = set()
    for node in module.examine(candidates(module)):
        # Outer levels come first. Where one has to stay, the levels within it get their turn.
        if rewritten.isdisjoint(module.ancestors(node)):
            result = _vectorized(context, node)
            if isinstance(result, Finding) and (result.grade != Grade.UNSAFE or context.unsafe):
                rewritten.add(node)
            yield result


def _vectorized(context: Context, node: Candidate) -> Finding | Skip:
    module, source = context.module, context.module.source
    try:
        screen(module, node)
        region(module, node)
    except Refusal as refusal:
        return refusal.skip(source, node)
    located = replace(source, path=source.path and source.path.resolve())
    asked = request.Request(located, module.project.serial, source.span(node), context.unsafe)
    try:
        reply: request.Reply = context.worker.call(request.FUNCTION, asked)
    except WorkerLost as error:
        return Skip(headline(source, node), f"the loop stays: {error}", unverified=True)
    return reply


RULE = Rule("tensor-loop", 90, find, __doc__)
