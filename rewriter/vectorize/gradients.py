"""Where a batch could put NaN into a gradient that the loop left clean.

Autograd never visits a value that a trip did not use. In a batch it passes a zero back through
that value, and zero times an infinite derivative is NaN.
"""

from __future__ import annotations

import math

from torch import fx

from rewriter.analysis.facts import families
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Test, info
from rewriter.vectorize.trace.recorder import VIEWS, Recorder

# Whatever the operands hold, these pass a zero on as a zero.
_LINEAR = {
    "add",
    "sub",
    "neg",
    "sum",
    "mean",
    "clone",
    "masked_fill",
    g.SUM_OVER,
    *families.JOINS,
    *VIEWS,
}


def leak(record: Recorder, node: fx.Node) -> fx.Node | None:
    """An operation behind a value that is not linear, and whose result some trips do not use."""
    if not info(node).axes or not _is_differentiable(record, node):
        return None
    if not _is_linear(record, node) and not _always(_uses(record, node)):
        return node
    return next(filter(None, (leak(record, source) for source in node.all_input_nodes)), None)


def _is_differentiable(record: Recorder, node: fx.Node) -> bool:
    fact = record.fact(node)
    return fact.is_tensor and fact.dtype not in ("bool", "int64") and g.operation(node) != "detach"


def _is_linear(record: Recorder, node: fx.Node) -> bool:
    name = g.operation(node)
    if name in ("mul", "div"):
        factors = [record.fact(argument).constant for argument in node.args[name == "div" :]]
        return any(isinstance(f, int | float) and math.isfinite(f) and f != 0 for f in factors)
    return name in _LINEAR


def _uses(record: Recorder, node: fx.Node) -> list[frozenset[Test]]:
    """For each way in which a gradient can come back to a value, the tests that must hold."""
    found = []
    for user in node.users:
        name, own = g.operation(user), {*info(user).path, *info(user).tests}
        if name == g.SELECT:
            sides = [
                holds
                for holds, side in zip((True, False), user.args[1:], strict=True)
                if side is node
            ]
            own |= {Test(g.operand(user), sides[0])} if len(sides) == 1 else set()
        tests = frozenset(Test(t.node, t.holds) for t in own if info(t.node).axes)
        if name in (g.STORE, g.ASSIGN):
            found.append(tests)
        elif _is_differentiable(record, user) or record.fact(user).items:
            found += [tests | later for later in _uses(record, user)]
    return list(dict.fromkeys(found))


def _always(cases: list[frozenset[Test]]) -> bool:
    """Whether on every trip all the tests of some case hold."""
    if not cases or frozenset() in cases:
        return bool(cases)
    node = next(iter(cases[0])).node
    return all(
        _always([case - {Test(node, holds)} for case in cases if Test(node, not holds) not in case])
        for holds in (True, False)
    )


def is_used_wherever_made(record: Recorder, node: fx.Node) -> bool:
    """Whether a value can be worked out for all trips on its path, and then picked from."""
    given = {Test(test.node, test.holds) for test in info(node).path}
    if not info(node).axes or not _is_differentiable(record, node):
        return True
    used = _is_linear(record, node) or _always([case - given for case in _uses(record, node)])
    return used and all(is_used_wherever_made(record, source) for source in node.all_input_nodes)
