"""Lists with an item for each trip, which `stack`, `cat` or `tensor` then joins."""

from __future__ import annotations

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import (
    ITEM,
    Layout,
    Value,
    arranged,
    axis_dim,
    leading,
    past_axes,
)
from rewriter.vectorize.graph import Axis, Style, info
from rewriter.vectorize.refusal import Refusal


def stack_over(batcher: Batcher, node: fx.Node) -> Value:
    code, over, how = batcher.code, info(node).over, info(node).spelling
    value = _items(batcher, node)
    outer = [axis for axis in value.axes if axis not in over]
    if outer:
        batcher.site.needs_trips.update(info(node).loops)
    if how != "tensor":  # `stack` and `cat` refuse an empty list.
        batcher.site.never_empty.update(over)
    if how == "tensor" or outer or len(over) > 1:
        value = leading(code, value, [*outer, *over])
    if backwards := [axis_dim(value, axis) for axis in over if axis.backwards]:
        value = value.with_code(code.method("flip", value.code, *backwards))
    fact, layout = batcher.fact(node), batcher.layout_of(node, outer)
    if how == "tensor":
        return Value(_tensor(batcher, node, value), layout, fact, fact.device)
    if len(over) > 1:
        merged = code.method("flatten", value.code, len(outer), len(outer) + len(over) - 1)
        value = value.with_code(merged, [label for label in value.layout if label not in over[1:]])
    dim = node.kwargs["dim"]
    assert isinstance(dim, int)
    join = _stacked if how == "stack" else _concatenated
    return Value(join(batcher, value, outer, over[0], dim), layout, fact, value.device)


def _items(batcher: Batcher, node: fx.Node) -> Value:
    over = info(node).over
    if any(map(batcher.is_selected, over)):
        raise Refusal("the list gets an item only on some trips")
    on_default = info(node).spelling == "tensor" and "device" not in node.kwargs
    value = batcher.value(g.operand(node), "default" if on_default else "")
    if not set(over) <= set(value.axes):
        raise Refusal("the list repeats its items, which `repeat` or `expand` says better")
    return value


def _stacked(batcher: Batcher, value: Value, outer: list[Axis], axis: Axis, dim: int) -> fx.Node:
    code = batcher.code
    if value.rank is not None:
        place = dim % (value.rank + 1)
        layout: Layout = (*outer, *[ITEM] * place, axis, *[ITEM] * (value.rank - place))
        return arranged(code, value, layout).code
    source, target = axis_dim(value, axis), past_axes(dim, outer)
    if source == target:
        return value.code
    neighbours = abs(source - target) == 1 and (source < 0) == (target < 0)
    if neighbours:
        return code.method("transpose", value.code, *sorted((source, target)))
    return code.method("movedim", value.code, source, target)


def _concatenated(
    batcher: Batcher, value: Value, outer: list[Axis], axis: Axis, dim: int
) -> fx.Node:
    """Concatenating is stacking just before the dim, and then merging the two."""
    place = dim if dim >= 0 else dim - 1
    stacked = _stacked(batcher, value, outer, axis, place)
    first = past_axes(place, outer)
    return batcher.code.method("flatten", stacked, first, first + 1)


def _tensor(batcher: Batcher, node: fx.Node, value: Value) -> fx.Node:
    """`torch.tensor` of a list of numbers."""
    code, dtype = batcher.code, batcher.fact(node).dtype
    keywords = dict(batcher.fixed(node.kwargs))
    in_place = "device" not in keywords and batcher.places.name(value.device) == "default"
    if in_place and dtype != "default":
        return code.method("to", value.code, keywords["dtype"]) if keywords else value.code
    # A new tensor has the default dtype and device, whatever they have been set to.
    if dtype in ("int64", "bool") and "dtype" not in keywords:
        keywords["dtype"] = code.constant(f"torch.{dtype}")
    if "dtype" in keywords and info(keywords["dtype"]).spelling.endswith("get_default_dtype()"):
        del keywords["dtype"]
    blank = code.function("torch.empty", *(axis.size for axis in value.axes), **keywords)
    return code.add("filled", Style.METHOD, "copy_", [blank, value.code])
