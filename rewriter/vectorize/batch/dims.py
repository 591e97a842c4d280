"""Operators that name dims: reductions, scans and reshapes. The dims shift past the loop's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import fx

from rewriter.analysis.facts import families, shapes
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher, BatchRule
from rewriter.vectorize.batch.elementwise import broadcasting
from rewriter.vectorize.batch.layout import (
    ITEM,
    REST,
    Label,
    Value,
    item_dim,
    leading,
    own_dims,
    permuted,
)
from rewriter.vectorize.graph import shown
from rewriter.vectorize.memory import shrinks_growth
from rewriter.vectorize.refusal import NeedsFacts

_ONE_DIM_ONLY = {"argmax", "argmin", "prod", "any", "all", "norm", "linalg.norm"}
_DIM_NAMES = ("dim", "dims", "axis")


def _source(batcher: Batcher, node: fx.Node) -> Value:
    value = batcher.value(g.operand(node))
    if (
        not value.axes
        or value.padded
        or not value.fact.is_tensor
        or shrinks_growth(batcher.record, node)
    ):
        raise NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
    return leading(batcher.code, value) if value.rank is None else value


def _given(node: fx.Node, position: int | None, *names: str) -> Any:
    found = [node.kwargs[name] for name in names if name in node.kwargs]
    return next(iter([*found, *(node.args[position : position + 1] if position else ())]), None)


def _dims(batcher: Batcher, node: fx.Node, given: Any) -> list[int]:
    dims = shapes.constants(shapes.listed([batcher.fact(given)]))
    if not dims:
        raise NeedsFacts(f"the dims in {shown(node)} are not constants")
    return dims


def _with_dim(batcher: Batcher, node: fx.Node, tensor: fx.Node, position: int, dim: Any) -> fx.Node:
    """The same call on another tensor and dim, the dim given as it was."""
    arguments, keywords = [tensor, *batcher.fixed(node.args[1:])], dict(batcher.fixed(node.kwargs))
    if len(arguments) > position:
        arguments[position] = dim
    else:
        keywords[next((name for name in _DIM_NAMES if name in keywords), "dim")] = dim
    return batcher.code.like(node, arguments, keywords)


def _plural(dims: Sequence[int]) -> Any:
    return dims[0] if len(dims) == 1 else tuple(dims)


def reduction(batcher: Batcher, node: fx.Node) -> Value:
    name = g.operation(node)
    position, keep_position = families.REDUCTIONS[name]
    given = _given(node, position, *_DIM_NAMES)
    if name in ("max", "min") and (batcher.fact(given).is_tensor or "other" in node.kwargs):
        return broadcasting(batcher, node)
    value = _source(batcher, node)
    keep = batcher.fact(_given(node, keep_position, "keepdim", "keepdims")).constant
    if keep not in (None, True, False) or isinstance(batcher.fact(given).constant, bool):
        raise NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
    if given is None:
        return _whole_reduction(batcher, node, value, bool(keep))
    dims = [item_dim(value, dim) for dim in _dims(batcher, node, given)]
    code = _with_dim(batcher, node, value.code, position, _plural(dims))
    gone = set() if keep or value.rank is None else {dim % len(value.layout) for dim in dims}
    return batcher.result(
        node, code, value, [x for k, x in enumerate(value.layout) if k not in gone]
    )


def _whole_reduction(batcher: Batcher, node: fx.Node, value: Value, keep: bool) -> Value:
    """With no dim given, each trip's value is reduced whole, but the axes must stay."""
    name, code = g.operation(node), batcher.code
    order = batcher.fact(_given(node, 1, "p", "ord")).constant if "norm" in name else None
    if keep or (
        value.rank != 1 and (order == "nuc" or (name == "linalg.norm" and order is not None))
    ):
        raise NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
    if value.rank in (0, None) or (value.rank != 1 and name in _ONE_DIM_ONLY):
        value = batcher.flattened(value, 1)
    dims = _plural([position for position, label in enumerate(value.layout) if label is ITEM])
    if name in ("max", "min"):  # These share the gradient among ties, as the dim-less ones do.
        return batcher.result(
            node, code.method(f"a{name}", value.code, dim=dims), value, value.axes
        )
    position = families.REDUCTIONS[name][0]
    return batcher.result(
        node, _with_dim(batcher, node, value.code, position, dims), value, value.axes
    )


def along_dim(batcher: Batcher, node: fx.Node) -> Value:
    position, default = families.ALONG_DIM[g.operation(node)]
    value, given = _source(batcher, node), _given(node, position, *_DIM_NAMES)
    if (given is None and default is None) or (
        len(node.args) > position + 1 and g.operation(node) == "flip"
    ):
        raise NeedsFacts(f"{shown(node)} names no single dim")
    own = [default] if given is None and default is not None else _dims(batcher, node, given)
    dims = [item_dim(value, dim) for dim in own]
    dim = tuple(dims) if isinstance(given, tuple | list) else dims[0]
    return batcher.result(node, _with_dim(batcher, node, value.code, position, dim), value)


def part_of_pair(batcher: Batcher, node: fx.Node) -> Value:
    """`.values` or `[0]` of what `max(dim)` gives."""
    pair = batcher.value(g.operand(node))
    if g.operation(g.operand(node)) not in ("max", "min"):
        raise NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
    return batcher.result(
        node, batcher.code.like(node, [pair.code, *batcher.fixed(node.args[1:])], {}), pair
    )


def reshape(batcher: Batcher, node: fx.Node) -> Value:
    name, code = g.operation(node), batcher.code
    value = leading(code, _source(batcher, node))
    layout: list[Label] = [*value.axes, *own_dims(batcher.fact(node).shape)]
    given = [*node.args[1:], *node.kwargs.values()]
    if name in ("view", "reshape"):
        sizes = given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given
        if REST in layout or not all(batcher.fact(size).within(shapes.WHOLE) for size in sizes):
            raise NeedsFacts(f"the shape in {shown(node)} is not known")
        batcher.site.needs_trips.update(value.axes)  # A size of -1 is ambiguous in an empty tensor.
        shape = [*(axis.size for axis in value.axes), *batcher.fixed(tuple(sizes))]
        return batcher.result(node, code.method("reshape", value.code, *shape), value, layout)
    if name in ("t", "T", "mT") and value.rank in (1, 2):
        turned = code.method("transpose", value.code, -2, -1) if value.rank == 2 else value.code
        return batcher.result(node, turned, value)
    dims = shapes.constants(shapes.listed([batcher.fact(argument) for argument in given]))
    if dims is None or list(node.kwargs) not in ([], ["dim"], ["start_dim"]):
        raise NeedsFacts(f"the dims in {shown(node)} are not constants")
    shift = len(value.axes)
    if name == "permute" and value.rank == len(dims):
        order = [*range(shift), *(dim % len(dims) + shift for dim in dims)]
        return batcher.result(node, permuted(code, value.code, order), value)
    if name == "unsqueeze":
        shifted = [dim + shift if dim >= 0 else dim for dim in dims]
    elif name in ("transpose", "movedim", "flatten") or (name == "squeeze" and dims):
        shifted = [item_dim(value, dim) for dim in dims or [0]]
    else:
        raise NeedsFacts(f"{shown(node)} cannot be broadcast as it stands")
    return batcher.result(node, code.method(name, value.code, *shifted), value, layout)


RULES: dict[str, BatchRule] = {
    **dict.fromkeys(families.REDUCTIONS, reduction),
    **dict.fromkeys(families.ALONG_DIM, along_dim),
    **dict.fromkeys((*families.RESHAPES, "T", "mT"), reshape),
    "getitem": part_of_pair,
}
