"""Code under an `if`: masked where the other trips can do no harm, else run on the picked ones."""

from __future__ import annotations

from dataclasses import replace

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.sizes import ONE, ZERO
from rewriter.vectorize import gradients
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import Value, aligned, leading
from rewriter.vectorize.graph import Axis, Path, Style, Test, info, shown
from rewriter.vectorize.refusal import Refusal, quote


class Harmful(Refusal):
    """Running code on the trips that skip it could raise, or put NaN into a gradient."""


def varying(path: Path) -> Path:
    return tuple(test for test in path if info(test.node).axes)


def is_in_bounds(batcher: Batcher, access: fx.Node) -> bool:
    """Whether a load or store stays inside its tensor on all trips, whatever the conditions."""
    if not any(test.protects for test in varying(info(access).path)):
        return True
    site, shape = batcher.site, batcher.fact(access.args[0]).shape
    indices = [index for index in g.indices(access) if index is not None]
    for position, index in enumerate(indices):
        if not g.axes_of(index):
            continue
        dim = position - len(indices) if ... in indices[:position] else position
        size, limit = batcher.record.size(index), shape.size(dim)
        if (
            size is None
            or limit is None
            or not site.proves(size)
            or not site.shows(limit - site.meaning(size) - 1)
        ):
            return False
    return True


def require_harmless(batcher: Batcher, node: fx.Node, *tests: Test) -> None:
    """Insist that a value can be worked out also on the trips where the tests fail."""
    for source in g.upstream(node) if tests else ():
        if (
            info(source).axes
            and set(tests) & set(info(source).path)
            and _may_raise(batcher, source)
        ):
            raise Harmful(
                f"{shown(source)} could fail on the trips that skip it",
                info(source).syntax,
            )
    if tests and (leak := gradients.leak(batcher.record, node)):
        raise Harmful(
            f"{quote(info(leak).syntax)} could put NaN into the gradient of the trips that skip it",
            info(leak).syntax,
        )


def _may_raise(batcher: Batcher, node: fx.Node) -> bool:
    name = g.operation(node)
    if name in ("floor_divide", "remainder", "fmod"):
        return bool(g.axes_of(node.args[1]))
    return (
        not is_in_bounds(batcher, node)
        if name == g.LOAD
        else name in (*families.OTHERS, g.HELPER, g.LAYER)
    )


def mask_for(batcher: Batcher, tests: Path, near: str = "") -> Value:
    """Where all the tests hold. Raises `Harmful` if one of them relies on those before it."""
    code, masks = batcher.code, []
    for position, test in enumerate(tests):
        require_harmless(batcher, test.node, *tests[:position])
        value = batcher.value(test.node, near)
        masks.append(value if test.holds else value.with_code(code.operator("invert", value.code)))
    layout = tuple(axis for axis in batcher.order if any(axis in mask.axes for mask in masks))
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
    tests = tuple(test for test in varying(path) if test not in batcher.tests)
    if not tests:
        return batcher
    # Tests of the indices alone cost little, so take as many of them as possible in one step.
    count = 1
    while count < len(tests) and all(
        batcher.is_placeless(t.node) or not t.protects for t in tests[: count + 1]
    ):
        try:
            require_harmless(batcher, tests[count].node, *tests[:count])
        except Harmful:
            break
        count += 1
    if tests[:count] not in batcher.children:
        with batcher.at(tests[0].node):
            child = picking(batcher, mask_for(batcher, tests[:count]))
        child.tests = batcher.tests + tests[:count]
        batcher.children[tests[:count]] = child
    return under(batcher.children[tests[:count]], path)


def picking(batcher: Batcher, mask: Value) -> Batcher:
    """A batcher for the trips that a mask picks, in the order in which the loop takes them."""
    code = batcher.code
    mask = leading(code, mask, [axis for axis in batcher.order if axis in mask.axes])
    picked = Axis("picked", "#picked", ZERO)
    picked.length = code.function("builtins.int", code.method("sum", mask.code))
    if mask.axes == (batcher.picked,):  # Among trips that were picked before, the mask will do.
        picks = {mask.axes[0]: replace(mask, layout=(picked,))}
    else:
        found, picks = code.method("nonzero", mask.code), {}
        columns = code.method("unbind", found, 1)
        info(columns).over = mask.axes
        for position, axis in enumerate(mask.axes):
            column = code.subscript(found, [slice(None), 0])
            if len(mask.axes) > 1:
                column = code.add(g.PART, Style.SUBSCRIPT, "", [columns, (position,)])
            plain = axis.start == ZERO and axis.step == ONE
            info(column).hint = axis.name if plain else f"{axis.name}_picked"
            picks[axis] = Value(column, (picked,), Fact(Kind.INT), mask.device)
    first = batcher.order.index(mask.axes[0])
    order = [*batcher.order[:first], picked, *batcher.order[first:]]
    return replace(
        batcher, parent=batcher, picked=picked, picks=picks, order=order, children={}, values={}
    )
