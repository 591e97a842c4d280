"""The last resort: keep one trip's arithmetic as a function, and let `torch.vmap` batch it."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.function import definition
from rewriter.vectorize.batch.layout import Value, leading, require_unpadded
from rewriter.vectorize.batch.mappable import can_map
from rewriter.vectorize.graph import Axis, Style, info
from rewriter.vectorize.memory import shrinks_growth
from rewriter.vectorize.refusal import NeedsFacts, Refusal

_CHUNK_ELEMENTS = "2**24"


def fallback(batcher: Batcher, node: fx.Node) -> Value | None:
    """Map as much as possible at once: wait for the last node of a run that can be mapped."""
    users = [user for user in node.users if user in batcher.demands]
    if not batcher.site.may_map or not can_map(batcher, node) or not batcher.fact(node).is_tensor:
        return None
    if all(can_map(batcher, user) for user in users) or batcher.parent:
        return None
    if _is_scripted(batcher):
        raise Refusal("it would need `torch.vmap`, which TorchScript lacks")
    body, inputs = _function_of(batcher, node)
    values = _placed(batcher, node, body, inputs)
    axes = batcher.axes_of(values)
    values = [leading(batcher.code, value, axes) for value in values]
    function = definition(batcher, node, inputs)
    for axis in reversed(axes):
        keywords: dict[str, Any] = {}
        if not all(axis in value.axes for value in values):
            keywords["in_dims"] = tuple(0 if axis in value.axes else None for value in values)
        if axis is axes[0] and any(shrinks_growth(batcher.record, part) for part in body):
            keywords["chunk_size"] = _chunk_size(batcher, axis, body, values)
        function = batcher.code.function("torch.vmap", function, **keywords)
        info(function).hint = "batched"
    batcher.site.needs_trips.update(axes)
    call = batcher.code.add("vmap", Style.CALL, "", [function, *(value.code for value in values)])
    info(call).body = (node,)
    return Value(call, batcher.layout_of(node, axes), batcher.fact(node), values[0].device)


def _is_scripted(batcher: Batcher) -> bool:
    module = batcher.site.module
    markers: list[ast.expr] = []
    for holder in module.ancestors(batcher.site.statement):
        if isinstance(holder, ast.FunctionDef | ast.AsyncFunctionDef):
            markers += holder.decorator_list
        elif isinstance(holder, ast.ClassDef):
            markers += [*holder.decorator_list, *holder.bases]
    marked = any("jit" in (module.qualified(marker) or "") for marker in markers)
    return marked or "jit.script(" in module.source.text


def _function_of(batcher: Batcher, root: fx.Node) -> tuple[list[fx.Node], list[fx.Node]]:
    """The nodes that go inside the function, and those that it takes as arguments."""
    inside, inputs, stack = {root}, set(), [root]
    while stack:
        for source in stack.pop().all_input_nodes:
            if not info(source).axes or source in inside:
                continue
            done = batcher.values.get((source, ""))
            kept = source in batcher.pinned or (done and g.operation(done.code) == "vmap")
            if can_map(batcher, source) and not kept:
                inside.add(source)
                stack.append(source)
            else:
                inputs.add(source)
    nodes = list(batcher.record.graph.nodes)
    return [node for node in nodes if node in inside], [node for node in nodes if node in inputs]


def _fixed_operands(body: list[fx.Node]) -> list[fx.Node]:
    """What the function, or a helper in it, takes from the code around it."""
    parts = [part for node in body for part in (node, *info(node).body) if info(part).axes]
    return list(
        dict.fromkeys(s for part in parts for s in part.all_input_nodes if not info(s).axes)
    )


def _placed(
    batcher: Batcher, root: fx.Node, body: list[fx.Node], inputs: list[fx.Node]
) -> list[Value]:
    """The arguments, all on one device."""
    places, fixed = batcher.places, _fixed_operands(body)
    operands = [
        n
        for n in (*inputs, *fixed)
        if batcher.fact(n).is_tensor and not batcher.is_placeless(n) and _is_outside(n, body)
    ]
    tensors = [batcher.value(node) for node in operands]
    _settle_types(batcher, fixed, tensors)
    with_dims = [value for value in tensors if value.has_dims]
    device = places.common(tensors, exact=root in batcher.observed)
    is_open = root in batcher.observed and not _all_meet_dims(batcher, operands, body)
    deciding = places.distinct(tensors if is_open or not with_dims else with_dims)
    apart = NeedsFacts("its operands may be on different devices", info(root).syntax)
    if with_dims and len(deciding) > 1:
        if not all(value.axes for value in with_dims):  # Only the arguments can be moved.
            raise apart
        device = places.off_cpu(places.distinct(tensors))
    for operand in (n for n in operands if n in fixed and batcher.fact(n).shape.rank != 0):
        if not _devices_met(batcher, operand, operands, body).issuperset(deciding):
            raise apart
    values = [batcher.value(node, device) for node in inputs]
    require_unpadded(*values)
    return [replace(places.moved(value, device), device=device) for value in values]


def _all_meet_dims(batcher: Batcher, operands: list[fx.Node], body: list[fx.Node]) -> bool:
    """A tensor with dims decides the device only for what it meets before it is reduced."""
    meetings = (n for n in body if any(batcher.fact(s).shape.dims for s in n.all_input_nodes))
    return set(operands) <= set(g.upstream(*meetings))


def _devices_met(
    batcher: Batcher, fixed: fx.Node, operands: list[fx.Node], body: list[fx.Node]
) -> set[str]:
    """Those of the operands that a fixed tensor meets while it still has its dims.

    Once reduced it may be a CPU scalar, so what it meets later says nothing of where it is.
    """
    whole, met = {fixed}, set[fx.Node]()
    for node in body:
        if whole.intersection(node.all_input_nodes) or fixed in g.upstream(*info(node).body):
            met.update(g.upstream(node, *info(node).body))
            shape = batcher.fact(node).shape
            if shape.dims or (shape.rest and g.operation(node) not in families.REDUCTIONS):
                whole.add(node)
    return set(batcher.places.distinct([batcher.value(node) for node in operands if node in met]))


def _settle_types(batcher: Batcher, fixed: list[fx.Node], tensors: list[Value]) -> None:
    """Rule out the types of fixed operands that a mapped function would get wrong."""
    for text in batcher.unknown_operands(fixed):
        found = batcher.site.operands[text]
        if found.declared.numeric:
            found.tied_device = tensors[0].device if tensors else "default"
        elif not any(value.has_dims for value in tensors):
            batcher.check_likely_type(text)  # As a tensor, it could be the only operand on the GPU.
        elif Kind.ARRAY in found.kind:  # `vmap` cannot mix its tensors with numpy's.
            batcher.site.narrow(text, Kind.TENSOR | WHOLE, checked=True)


def _is_outside(node: fx.Node, body: list[fx.Node]) -> bool:
    """Whether a node can be named at the loop: it is no local of a helper."""
    return node.op == "placeholder" or not any(node in info(part).body[:-1] for part in body)


def _chunk_size(batcher: Batcher, axis: Axis, body: list[fx.Node], values: list[Value]) -> fx.Node:
    """So many trips that their temporaries stay within a fixed budget."""
    code = batcher.code
    fixed = [
        n for n in _fixed_operands(body) if _is_outside(n, body) and not batcher.fact(n).numeric
    ]
    for text in batcher.unknown_operands(fixed):
        batcher.check_likely_type(text)
    repeated = [value.code for value in values if axis not in value.axes]
    repeated += [batcher.value(node).code for node in fixed if batcher.fact(node).is_tensor]
    if not repeated:
        raise Refusal("doing all trips at once would take too much memory", info(body[-1]).syntax)
    size = code.method("numel", repeated[0])
    for tensor in repeated[1:]:
        size = code.operator("add", size, code.method("numel", tensor))
    # The ones keep an empty tensor from dividing by 0, and a huge one from giving a chunk of 0.
    share = code.operator("floor_divide", code.text(_CHUNK_ELEMENTS), code.operator("add", size, 1))
    chunk = code.operator("add", share, 1)
    info(chunk).name = batcher.site.new_name("chunk", "chunk_size")
    return chunk
