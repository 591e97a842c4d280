"""Keeps the dtypes that the loop had.

torch lets a number, or a tensor with no dims, give way to the dtype of a tensor with dims. Once
batched, such an operand has dims, and would have a say.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import numbers
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.broadcast import is_unknown
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.layout import Value
from rewriter.vectorize.demands import ELEMENTWISE
from rewriter.vectorize.graph import info, shown
from rewriter.vectorize.refusal import NeedsFacts, quote
from rewriter.vectorize.trace.recorder import Recorder

_WHOLE_DTYPES = ("bool", "int64")


def promoted(
    batcher: Batcher, node: fx.Node, sources: Sequence[fx.Node], values: list[Value]
) -> list[Value]:
    """The operands, cast where they would otherwise change the dtype of the operation."""
    tensors = [
        (source, value)
        for source, value in zip(sources, values, strict=True)
        if value.fact.is_tensor
    ]
    result = []
    for source, value in zip(sources, values, strict=True):
        others = [pair for pair in tensors if pair[0] is not source]
        if value.axes and value.fact.is_number and others:
            other, tensor = others[0]
            like = dtype_source(batcher, other, tensor)
            dtype = number_dtype(
                batcher, batcher.code, node, source, tensor.fact, like, numbers.sample
            )
            value = (
                value.with_code(batcher.code.method("to", value.code, dtype)) if dtype else value
            )
        elif value.axes and value.fact.is_tensor and not value.fact.shape.dims:
            for other, tensor in others:
                value = _yielding(batcher, node, (source, value), (other, tensor))
            for unknown in (s for s, v in zip(sources, values, strict=True) if is_unknown(v)):
                _require_harmless(batcher, node, value.fact, unknown)
        result.append(value)
    return result


def may_widen(record: Recorder, node: fx.Node) -> bool:
    """Whether a value may have another dtype in the batch, because a cast was spared as harmless."""
    fact = record.fact(node)
    if not fact.is_tensor or g.operation(node) not in ELEMENTWISE:
        return (
            fact.is_tensor
            and g.operation(node) != g.LOAD
            and any(may_widen(record, s) for s in node.all_input_nodes)
        )
    sources = [
        s
        for s in node.all_input_nodes
        if record.fact(s).is_tensor and record.fact(s).dtype != "bool"
    ]
    return (
        any(record.fact(s).dtype != fact.dtype or may_widen(record, s) for s in sources)
        if len(sources) > 1
        else any(may_widen(record, s) for s in sources)
    )


def dtype_source(batcher: Batcher, node: fx.Node, value: Value) -> fx.Node:
    """The plainest tensor with a value's dtype."""
    for source in g.upstream(node):
        fact = batcher.fact(source)
        if source.op == "placeholder" and fact.is_tensor and fact.dtype == value.fact.dtype:
            return batcher.value(source).code
    return value.code


def number_dtype(
    batcher: Batcher,
    code: Code,
    node: fx.Node,
    number: fx.Node,
    fact: Fact,
    tensor: fx.Node,
    sample: Callable[[Batcher, fx.Node], Any],
) -> fx.Node | None:
    """The dtype to give a varying number that meets a tensor, unless it needs none."""
    name, kind = g.operation(node), batcher.fact(number).kind
    if kind in Kind.INT | Kind.BOOL and name != "masked_fill":
        harmless = (
            fact.is_floating or fact.dtype == "int64" or name in ("div", *families.COMPARISONS)
        )
        if harmless or kind == Kind.BOOL or _is_harmless(batcher, node, fact, batcher.fact(number)):
            return None
    if fact.is_floating or name == "masked_fill":
        return None if fact.dtype == "float64" else code.attribute(tensor, "dtype")
    like = 1.0 if name == "div" else sample(batcher, number)
    if isinstance(like, fx.Node) and code is not batcher.code:
        raise NeedsFacts(
            f"{quote(info(number).syntax)} may be an int or a float, which decides a dtype"
        )
    dtype = code.function("torch.result_type", tensor, like)
    info(dtype).hint = "dtype"
    return dtype


def _is_harmless(batcher: Batcher, node: fx.Node, lead: Fact, other: Fact) -> bool:
    """Whether another dtype changes only the rounding, since the result is cast in the end."""
    demand, name = batcher.demands[node], g.operation(node)
    if demand.dtype_matters or name in families.COMPARISONS:
        return False
    floats = name == "div" or lead.is_floating or other.is_floating
    return floats or (demand.casts == {lead.dtype} and name in ("add", "sub", "mul", g.SELECT))


def _yielding(
    batcher: Batcher, node: fx.Node, own: tuple[fx.Node, Value], other: tuple[fx.Node, Value]
) -> Value:
    """A varying operand that may have no dims, in the dtype that it would have given way to."""
    (source, value), (partner, tensor) = own, other
    a, b = value.fact, tensor.fact
    alike = tensor.axes and (a.shape == b.shape or value.rank == tensor.rank == 0)
    apart = any(x.is_floating and y.dtype in _WHOLE_DTYPES for x, y in ((a, b), (b, a)))
    if a.dtype == b.dtype or alike or apart or "bool" in (a.dtype, b.dtype):
        return value
    narrows = not tensor.axes and not b.shape.dims
    if (_is_harmless(batcher, node, b, a) and not narrows) or (
        narrows and _is_harmless(batcher, node, a, b)
    ):
        return value
    if not b.shape.dims and not narrows and a.shape.rank != 0:
        raise NeedsFacts(f"the dtype of {shown(node)} depends on ranks that are not known")
    dtype = batcher.code.function(
        "torch.result_type", _one(batcher, partner, tensor), _one(batcher, source, value)
    )
    info(dtype).hint = "dtype"
    return replace(value, code=batcher.code.method("to", value.code, dtype))


def _one(batcher: Batcher, node: fx.Node, value: Value) -> fx.Node:
    """A tensor that promotes as one trip's value does."""
    plain = dtype_source(batcher, node, value)
    if value.fact.shape.dims:
        return plain if g.operation(node) == g.LOAD else value.code
    if not value.axes:
        return batcher.value(node).code
    if value.fact.shape.rank == 0:
        return batcher.code.method("new_zeros", plain, ())
    used = g.indices(node) if g.operation(node) == g.LOAD else [None]
    if info(g.operand(node)).axes or not all(batcher.fact(index).within(WHOLE) for index in used):
        raise NeedsFacts(f"the dtype of {shown(node)} depends on a rank that is not known")
    batcher.site.needs_trips.update(value.axes)
    return batcher.code.subscript(batcher.value(g.operand(node)).code, [0] * len(used))


def _require_harmless(batcher: Batcher, node: fx.Node, own: Fact, unknown: fx.Node) -> None:
    """An operand of unknown type may be a tensor with no dims and a wider dtype."""
    if not _is_harmless(batcher, node, own, batcher.fact(unknown)):
        raise NeedsFacts(f"the dtype of {shown(node)} depends on a type that is not known")
