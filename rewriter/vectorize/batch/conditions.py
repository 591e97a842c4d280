"""Code under an `if`: masked where the other trips can do no harm, else run on the picked ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.sizes import ONE, ZERO, Size
from rewriter.vectorize import gradients
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import ALL, Value, aligned, leading
from rewriter.vectorize.graph import Axis, Path, Style, Test, info, shown
from rewriter.vectorize.refusal import Refusal


class Harmful(Refusal):
    """Running code on the trips that skip it could raise, or put NaN into a gradient."""


def is_in_bounds(batcher: Batcher, access: fx.Node) -> bool:
    """Whether a load or store stays inside its tensor on all trips, whatever the conditions."""
    if not any(test.protects for test in g.varying(info(access).path)):
        return True
    shape, indices = batcher.fact(access.args[0]).shape, g.indices(access)
    return all(
        _is_below(batcher, index, shape.size(g.indexed_dim(indices, position)))
        for position, index in enumerate(indices)
        if g.axes_of(index)
    )


def _is_below(batcher: Batcher, index: Any, limit: Size | None) -> bool:
    """Whether `0 <= index < limit` on all trips."""
    site, size = batcher.site, batcher.record.size(index)
    if size is None or limit is None:
        return False
    return site.proves(size) and site.shows(limit - site.meaning(size) - 1)


def require_harmless(batcher: Batcher, node: fx.Node, *tests: Test) -> None:
    """Insist that a value can be worked out also on the trips where the tests fail."""
    if not tests:
        return
    for source in g.upstream(node):
        skipped = info(source).axes and set(tests) & set(info(source).path)
        if skipped and _may_raise(batcher, source):
            reason = f"{shown(source)} could fail on the trips that skip it"
            raise Harmful(reason, info(source).syntax)
    if leak := gradients.leak(batcher.record, node):
        reason = f"{shown(leak)} could put NaN into the gradient of the trips that skip it"
        raise Harmful(reason, info(leak).syntax)


def is_harmless(batcher: Batcher, node: fx.Node, *tests: Test) -> bool:
    try:
        require_harmless(batcher, node, *tests)
    except Harmful:
        return False
    return True


def branches(select: fx.Node) -> list[tuple[fx.Node, Test]]:
    """The two sides of `a if test else b`, each with the test that it runs under."""
    test, first, second = g.nodes_in(select.args)
    return [(first, Test(test, holds=True)), (second, Test(test, holds=False))]


def _may_raise(batcher: Batcher, node: fx.Node) -> bool:
    name = g.operation(node)
    if name in ("floor_divide", "remainder", "fmod"):
        return bool(g.axes_of(node.args[1]))
    if name == g.LOAD:
        return not is_in_bounds(batcher, node)
    return name in (*families.OTHERS, g.HELPER, g.LAYER)


def mask_for(batcher: Batcher, tests: Path, near: str = "") -> Value:
    """Where all the tests hold. Raises `Harmful` if one of them relies on those before it."""
    code, masks = batcher.code, []
    for position, test in enumerate(tests):
        require_harmless(batcher, test.node, *tests[:position])
        value = batcher.value(test.node, near)
        masks.append(value if test.holds else value.with_code(code.operator("invert", value.code)))
    layout = tuple(batcher.axes_of(masks))
    device = near or masks[0].device
    first, *others = (
        aligned(code, batcher.places.moved(mask, device), layout).code for mask in masks
    )
    for other in others:
        first = code.operator("bitwise_and", first, other)
    if first.op != "placeholder":
        info(first).hint = "selected" if tests[-1].holds else "others"
    return Value(first, layout, Fact(Kind.BOOL), device)


def under(batcher: Batcher, path: Path) -> Batcher:
    """A batcher for just the trips on which a path's tests hold."""
    tests = tuple(test for test in g.varying(path) if test not in batcher.tests)
    if not tests:
        return batcher
    step = _first_step(batcher, tests)
    if step not in batcher.children:
        with batcher.at(step[0].node):
            child = picking(batcher, mask_for(batcher, step))
        child.tests = batcher.tests + step
        batcher.children[step] = child
    return under(batcher.children[step], path)


def _first_step(batcher: Batcher, tests: Path) -> Path:
    """The tests to pick by at once. Those of the indices alone cost little on all trips."""
    for count in range(1, len(tests)):
        cheap = all(batcher.is_placeless(t.node) or not t.protects for t in tests[: count + 1])
        if not cheap or not is_harmless(batcher, tests[count].node, *tests[:count]):
            return tests[:count]
    return tests


def picking(batcher: Batcher, mask: Value) -> Batcher:
    """A batcher for the trips that a mask picks, in the order in which the loop takes them."""
    code = batcher.code
    mask = leading(code, mask, batcher.order)
    picked = Axis("picked", "#picked", ZERO)
    picked.length = code.function("builtins.int", code.method("sum", mask.code))
    if mask.axes == (batcher.picked,):  # Among trips that were picked before, the mask will do.
        picks = {mask.axes[0]: replace(mask, layout=(picked,))}
    else:
        picks = _indices_of(batcher, mask, picked)
    first = batcher.order.index(mask.axes[0])
    order = [*batcher.order[:first], picked, *batcher.order[first:]]
    return replace(
        batcher, parent=batcher, picked=picked, picks=picks, order=order, children={}, values={}
    )


def _indices_of(batcher: Batcher, mask: Value, picked: Axis) -> dict[Axis, Value]:
    """For each axis of a mask, where the picked trips lie along it."""
    code, picks = batcher.code, {}
    found = code.method("nonzero", mask.code)
    for position, axis in enumerate(mask.axes):
        if len(mask.axes) == 1:
            column = code.subscript(found, [ALL, 0])
        else:
            columns = code.method("unbind", found, 1)
            info(columns).over = mask.axes
            column = code.add(g.PART, Style.SUBSCRIPT, "", [columns, (position,)])
        is_loop_variable = axis.start == ZERO and axis.step == ONE
        info(column).hint = axis.name if is_loop_variable else f"{axis.name}_picked"
        picks[axis] = Value(column, (picked,), Fact(Kind.INT), mask.device)
    return picks
