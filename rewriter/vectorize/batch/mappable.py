"""Which operations mean under `torch.vmap` what they meant for one trip."""

from __future__ import annotations

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind, Layer
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.layers import stand_in
from rewriter.vectorize.screen import PURE, QUERIES

_NOT_MAPPED = {
    *("conv1d", "conv2d", "conv3d"),  # Under `vmap`, autocast passes a convolution by.
    # These fail there, or move tensors.
    *"arange cpu cuda eye item linspace mv repeat_interleave tensor".split(),
    *torch_api.SIZED_FACTORIES,
}
# Only these may have a tensor that varies after their first argument.
_MANY_TENSORS = {
    *families.BROADCASTING,
    *families.PRODUCTS,
    *families.JOINS,
    *families.OTHERS,
    *"expand_as max min reshape_as to type_as view_as".split(),
    g.HELPER,
    g.LAYER,
}
_MAPPED = (PURE - _NOT_MAPPED) | {
    *"T mT device dtype getitem python.len".split(),
    g.HELPER,
    g.LAYER,
}
# Under `vmap`, these promote an operand with no dims as if it had some.
_PROMOTE_BY_BATCH = ("where", "clamp", "clip", "binary_cross_entropy_with_logits")
_SIZES = (*QUERIES, "python.len")  # A size is a plain int inside the function.


def can_map(batcher: Batcher, node: fx.Node) -> bool:
    """Whether a node that varies can be part of a mapped function."""
    name, sources = g.operation(node), node.all_input_nodes
    if name == g.LOAD:
        return _can_map_load(batcher, node)
    if batcher.fact(node).is_number:
        return _can_map_number(batcher, node)
    # Operators take a tensor in place of a number, but functions may not.
    if info(node).style != Style.OPERATOR and any(is_held_number(batcher, s) for s in sources):
        return False
    if name not in _MAPPED or _differs_when_mapped(batcher, node):
        return False
    steps = [part for part in info(node).body if info(part).axes and part not in sources]
    return all(can_map(batcher, step) for step in steps)


def _can_map_load(batcher: Batcher, node: fx.Node) -> bool:
    """Only a fixed part of each trip's own value."""
    indices = g.indices(node)
    basic = all(batcher.fact(index).is_number for index in indices if isinstance(index, fx.Node))
    return basic and bool(info(g.operand(node)).axes) and not g.axes_of(indices)


def _can_map_number(batcher: Batcher, node: fx.Node) -> bool:
    """Sizes stay Python's ints, and doubles work out the same as tensors."""
    name = g.operation(node)
    if name in _SIZES:
        return True
    sources = [source for source in node.all_input_nodes if info(source).axes]
    if not sources:
        return False
    doubles = all(batcher.fact(part).kind == Kind.FLOAT for part in (node, *sources))
    is_arithmetic = info(node).style == Style.OPERATOR and name != g.SELECT
    return (doubles and is_arithmetic) or all(_is_size(batcher, source) for source in sources)


def _differs_when_mapped(batcher: Batcher, node: fx.Node) -> bool:
    """Whether this use of an operator fails under `vmap`, or means something else there."""
    name, fact = g.operation(node), batcher.fact(node)
    later = g.nodes_in(node.args[1:], node.kwargs)
    if name not in _MANY_TENSORS and any(info(n).axes and batcher.fact(n).is_tensor for n in later):
        return True
    if name in _PROMOTE_BY_BATCH:
        return _may_change_dtype(batcher, node)
    if name in ("cross_entropy", "nll_loss"):  # Mapped, they no longer take uint8 classes.
        targets = [batcher.fact(target) for target in node.args[1:2]]
        return not any(target.dtype == "int64" or target.is_floating for target in targets)
    if name.endswith("_loss"):  # torch misaligns an operand that lacks one of the other's axes.
        return len({info(operand).axes for operand in g.nodes_in(node.args[:2])}) > 1
    if name == "squeeze" and len(node.all_input_nodes) > 1:  # As for `ALONG_DIM`.
        return not batcher.fact(node.args[0]).shape.dims
    if name in families.MOVES:
        return fact.device != batcher.fact(node.args[0]).device
    if name == g.LAYER:
        return "Conv" in (stand_in(batcher.fact(node.args[0]).layer or Layer()) or "")
    if name in families.ALONG_DIM:  # With no dims to work on, these reach into the batch.
        return not fact.shape.dims
    # A whole `max` would not share the gradient among ties.
    return name in ("max", "min") and len(node.all_input_nodes) == 1


def _may_change_dtype(batcher: Batcher, node: fx.Node) -> bool:
    """Whether an operand with no dims may have had to give way to the dtype of another."""
    facts = map(batcher.fact, node.all_input_nodes)
    tensors = [fact for fact in facts if fact.is_tensor and fact.dtype != "bool"]
    mixed = len({fact.dtype for fact in tensors}) > 1
    shows = node not in batcher.demands or batcher.demands[node].dtype_matters
    return mixed and shows and not all(fact.shape.dims for fact in tensors)


def _is_size(batcher: Batcher, node: fx.Node) -> bool:
    return (
        batcher.fact(node).within(Kind.NUMBER | Kind.LIST)
        and not is_held_number(batcher, node)
        and can_map(batcher, node)
    )


def is_held_number(batcher: Batcher, node: fx.Node) -> bool:
    """Whether a number of Python's is a tensor inside the function."""
    if not info(node).axes or not batcher.fact(node).is_number or g.operation(node) in _SIZES:
        return False
    is_argument = not can_map(batcher, node)
    return is_argument or any(is_held_number(batcher, source) for source in node.all_input_nodes)
