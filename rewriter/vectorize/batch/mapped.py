"""The last resort: keep one trip's arithmetic as a function, and let `torch.vmap` batch it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind, Layer
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.batch import numbers
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.layout import Value, leading, own_dims
from rewriter.vectorize.batch.promotion import number_dtype
from rewriter.vectorize.emit import function_body
from rewriter.vectorize.graph import Axis, Info, Style, info, shown
from rewriter.vectorize.layers import stand_in
from rewriter.vectorize.memory import shrinks_growth
from rewriter.vectorize.refusal import NeedsFacts, Refusal
from rewriter.vectorize.screen import PURE, QUERIES

_CHUNK_ELEMENTS = "2**24"
# Under `vmap`, autocast passes a convolution by. The others fail there, or move tensors.
_NOT_MAPPED = {
    "conv1d",
    "conv2d",
    "conv3d",
    "cpu",
    "cuda",
    "item",
    "mv",
    "repeat_interleave",
    "tensor",
    "arange",
    "linspace",
    "eye",
    *torch_api.SIZED_FACTORIES,
}
_MANY_TENSORS = {
    *families.BROADCASTING,
    *families.PRODUCTS,
    *families.JOINS,
    *families.OTHERS,
    "max",
    "min",
    "to",
    "type_as",
    "view_as",
    "reshape_as",
    "expand_as",
    g.HELPER,
    g.LAYER,
}
_MAPPED = (PURE - _NOT_MAPPED) | {
    "T",
    "mT",
    "getitem",
    "device",
    "dtype",
    "python.len",
    g.HELPER,
    g.LAYER,
}


def can_map(batcher: Batcher, node: fx.Node) -> bool:
    """Whether a node that varies can be part of a mapped function."""
    name, fact = g.operation(node), batcher.fact(node)
    if name == g.LOAD:
        picks = [
            i for i in g.indices(node) if isinstance(i, fx.Node) and not batcher.fact(i).is_number
        ]
        return bool(info(g.operand(node)).axes) and not g.axes_of(node.args[1]) and not picks
    if fact.is_number:
        sources = [source for source in node.all_input_nodes if info(source).axes]
        if name in (*QUERIES, "python.len"):  # A size is a plain int inside the function.
            return True
        doubles = all(batcher.fact(part).kind == Kind.FLOAT for part in (node, *sources))
        on_doubles = doubles and info(node).style == Style.OPERATOR and name != g.SELECT
        return bool(sources) and (
            on_doubles or all(_is_size(batcher, source) for source in sources)
        )
    varying = [source for source in node.all_input_nodes if _is_held_number(batcher, source)]
    if varying and info(node).style != Style.OPERATOR:
        return False
    later = [
        s
        for s in g.nodes_in(node.args[1:], node.kwargs)
        if info(s).axes and batcher.fact(s).is_tensor
    ]
    moves = name in families.MOVES and fact.device != batcher.fact(node.args[0]).device
    convolves = name == g.LAYER and "Conv" in (
        stand_in(batcher.fact(node.args[0]).layer or Layer()) or ""
    )
    # With no dims to work on, these reach into the batch. A whole `max` would not share ties.
    strays = name in families.ALONG_DIM and not fact.shape.dims
    picks_one = name in ("max", "min") and len(node.all_input_nodes) == 1
    if (later and name not in _MANY_TENSORS) or moves or convolves or strays or picks_one:
        return False
    return name in _MAPPED and all(
        can_map(batcher, part)
        for part in info(node).body
        if info(part).axes and part not in node.all_input_nodes
    )


def _is_size(batcher: Batcher, node: fx.Node) -> bool:
    plain = batcher.fact(node).within(Kind.NUMBER | Kind.LIST) and not _is_held_number(
        batcher, node
    )
    return plain and can_map(batcher, node)


def _is_held_number(batcher: Batcher, node: fx.Node) -> bool:
    """Whether a number of Python's is a tensor inside the function."""
    if (
        not info(node).axes
        or not batcher.fact(node).is_number
        or g.operation(node) in (*QUERIES, "python.len")
    ):
        return False
    return not can_map(batcher, node) or any(
        _is_held_number(batcher, s) for s in node.all_input_nodes
    )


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
    axes = [axis for axis in batcher.order if any(axis in value.axes for value in values)]
    values = [leading(batcher.code, value, axes) for value in values]
    function = _definition(batcher, node, body, inputs)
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
    fact, info(call).body = batcher.fact(node), (node,)
    return Value(call, (*axes, *own_dims(fact.shape)), fact, values[0].device)


def _is_scripted(batcher: Batcher) -> bool:
    module = batcher.site.module
    holders = (a for a in module.ancestors(batcher.site.statement) if hasattr(a, "decorator_list"))
    parts = [
        p for holder in holders for p in (*holder.decorator_list, *getattr(holder, "bases", ()))
    ]  # type: ignore[attr-defined]
    return (
        any("jit" in (module.qualified(part) or "") for part in parts)
        or "jit.script(" in module.source.text
    )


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


def _fixed_operands(batcher: Batcher, body: list[fx.Node]) -> list[fx.Node]:
    parts = [part for node in body for part in (node, *info(node).body) if info(part).axes]
    return list(
        dict.fromkeys(s for part in parts for s in part.all_input_nodes if not info(s).axes)
    )


def _placed(
    batcher: Batcher, root: fx.Node, body: list[fx.Node], inputs: list[fx.Node]
) -> list[Value]:
    """The arguments, all on one device."""
    places, fixed = batcher.places, _fixed_operands(batcher, body)
    tensors = [
        batcher.value(n)
        for n in (*inputs, *fixed)
        if batcher.fact(n).is_tensor and not batcher.is_placeless(n) and _is_outside(n, body)
    ]
    solid = {places.name(value.device) for value in tensors if value.fact.shape.dims}
    for text in (text for source in fixed for text in batcher.record.unknown_operands(source)):
        found = batcher.site.operands[text]
        if found.declared.numeric:
            found.tied_device = tensors[0].device if tensors else "default"
        elif not solid:  # As a tensor, it could be the only operand on the GPU.
            _pick_a_type(batcher, text)
        elif Kind.ARRAY in found.kind:  # `vmap` cannot mix its tensors with numpy's.
            batcher.site.narrow(text, Kind.TENSOR | WHOLE, checked=True)
    devices = list(dict.fromkeys(places.name(value.device) for value in tensors))
    device = places.common(tensors, exact=root in batcher.observed)
    if len(devices) > 1 and len(solid) > 1:
        if any(value.fact.shape.dims and not value.axes for value in tensors):
            raise NeedsFacts("its operands may be on different devices", info(root).syntax)
        device = places.off_cpu(devices)
    values = [batcher.value(node, device) for node in inputs]
    if any(value.padded for value in values):
        raise NeedsFacts("the rank of an operand is not known")
    return [replace(places.moved(value, device), device=device) for value in values]


def _pick_a_type(batcher: Batcher, text: str) -> None:
    likely = WHOLE if hints.is_number(batcher.site, text) else Kind.TENSOR
    batcher.site.narrow(text, likely, checked=True)


def _is_outside(node: fx.Node, body: list[fx.Node]) -> bool:
    """Whether a node can be named at the loop: it is no local of a helper."""
    return node.op == "placeholder" or not any(node in info(part).body[:-1] for part in body)


def _definition(
    batcher: Batcher, root: fx.Node, body: list[fx.Node], inputs: list[fx.Node]
) -> fx.Node:
    site = batcher.site
    if info(root).style == Style.FUNCTION and list(root.args) == inputs and not root.kwargs:
        return batcher.code.text(info(root).spelling)
    inner = Code(site)
    names: list[str] = []
    for wish in (_parameter(batcher, node) for node in inputs):
        names.append(
            wish if site.is_free(wish) and wish not in names else site.new_name(f"{wish}_2")
        )
    made = {node: inner.text(name) for node, name in zip(inputs, names, strict=True)}

    def copy(node: fx.Node) -> fx.Node:
        if node not in made:
            if info(node).over:
                raise Refusal(f"{shown(node)} is needed inside a mapped function")
            arguments = list(fx.node.map_arg(node.args, copy))
            for position, source in enumerate(node.args):
                held = isinstance(source, fx.Node) and _is_held_number(batcher, source)
                if (
                    held
                    and batcher.fact(node).is_tensor
                    and not _only_rounds(batcher, node, source)
                ):
                    other = 1 - position
                    assert isinstance(source, fx.Node)
                    fact = batcher.fact(node.args[other])
                    if not fact.is_tensor:
                        raise NeedsFacts(f"the type of an operand of {shown(node)} is not known")
                    dtype = number_dtype(
                        batcher, inner, node, source, fact, arguments[other], numbers.sample
                    )
                    arguments[position] = (
                        inner.method("to", arguments[position], dtype)
                        if dtype
                        else arguments[position]
                    )
            inner.syntax = info(node).syntax
            made[node] = inner.like(node, arguments, fx.node.map_arg(node.kwargs, copy))
            if node is not root and made[node].op != "placeholder":
                info(made[node]).name = info(node).name or (
                    info(node).hint if g.operation(node) == g.LOAD else ""
                )
        return made[node]

    lines = function_body(site, inner, copy(root), names)
    details = Info(
        Style.DEFINITION,
        lines=(", ".join(names), *lines),
        syntax=info(root).syntax,
        path=batcher.code.path,
    )
    details.hint = f"one_{info(root).name}" if info(root).name else "one_item"
    return g.add(batcher.code.graph, "function", details)


def _only_rounds(batcher: Batcher, node: fx.Node, number: Any) -> bool:
    """A double with no dims can only widen a result that is cast in the end anyway."""
    compares = g.operation(node) in families.COMPARISONS
    return (
        batcher.fact(number).kind == Kind.FLOAT
        and not compares
        and not batcher.demands[node].dtype_matters
    )


def _parameter(batcher: Batcher, node: fx.Node) -> str:
    if own := info(node).name or info(node).hint:
        return own
    base = info(g.operand(node)) if g.operation(node) == g.LOAD else None
    shift = sum(
        size.offset for size in map(batcher.record.size, g.indices(node) if base else ()) if size
    )
    name = base.name or base.spelling.rpartition(".")[2] if base else ""
    axes = [axis.name for axis in batcher.record.axes if axis in info(node).axes]
    starts = sum(axis.start.offset for axis in info(node).axes)
    suffix = "".join(axes) if shift == starts else "next" if shift > starts else "prev"
    return f"{name}_{suffix}" if name.isidentifier() else "value"


def _chunk_size(batcher: Batcher, axis: Axis, body: list[fx.Node], values: list[Value]) -> fx.Node:
    """So many trips that their temporaries stay within a fixed budget."""
    code = batcher.code
    fixed = [
        n
        for n in _fixed_operands(batcher, body)
        if _is_outside(n, body) and not batcher.fact(n).numeric
    ]
    for text in (t for source in fixed for t in batcher.record.unknown_operands(source)):
        _pick_a_type(batcher, text)
    repeated = [value.code for value in values if axis not in value.axes]
    repeated += [batcher.value(node).code for node in fixed if batcher.fact(node).is_tensor]
    if not repeated:
        raise Refusal("doing all trips at once would take too much memory", info(body[-1]).syntax)
    size = code.method("numel", repeated[0])
    for tensor in repeated[1:]:
        size = code.operator("add", size, code.method("numel", tensor))
    chunk = code.operator(
        "add",
        code.operator("floor_divide", code.text(_CHUNK_ELEMENTS), code.operator("add", size, 1)),
        1,
    )
    info(chunk).name = batcher.site.new_name("chunk", "chunk_size")
    return chunk
