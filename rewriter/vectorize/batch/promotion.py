"""Keeps the dtypes that the loop had.

torch lets a number, or a tensor with no dims, give way to the dtype of a tensor with dims. Once
batched, such an operand has dims, and would have a say.
"""

from __future__ import annotations

from collections.abc import Sequence

from torch import fx

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch import numbers
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.layout import Value
from rewriter.vectorize.demands import ELEMENTWISE
from rewriter.vectorize.graph import info, shown
from rewriter.vectorize.refusal import NeedsFacts
from rewriter.vectorize.trace.recorder import Recorder

WIDE_DTYPES = ("default", "float32", "float64", "int64")  # Ordinary numbers fit in these.
_WHOLE_DTYPES = ("bool", "int64")
_Operand = tuple[fx.Node, Value]  # Traced and batched.


def promoted(
    batcher: Batcher, node: fx.Node, sources: Sequence[fx.Node], values: list[Value]
) -> list[Value]:
    """The operands, cast where they would otherwise change the dtype of the operation."""
    operands = list(zip(sources, values, strict=True))
    return [_promoted_one(batcher, node, own, operands) for own in operands]


def _promoted_one(
    batcher: Batcher, node: fx.Node, own: _Operand, operands: list[_Operand]
) -> Value:
    source, value = own
    if not value.axes or value.has_dims:
        return value
    tensors = [(n, v) for n, v in operands if v.fact.is_tensor and n is not source]
    if value.fact.is_number and tensors:
        partner, tensor = tensors[0]
        like = dtype_source(batcher, partner, tensor)
        if dtype := number_dtype(batcher, batcher.code, node, source, tensor.fact, like):
            return value.with_code(batcher.code.method("to", value.code, dtype))
    elif value.fact.is_tensor:
        for other in tensors:
            value = _yielding(batcher, node, (source, value), other)
        for unknown in (n for n, v in operands if v.is_unknown):
            _require_harmless(batcher, node, value.fact, unknown)
    return value


def may_widen(record: Recorder, node: fx.Node) -> bool:
    """Whether a value may have another dtype in the batch, since a harmless cast was spared."""
    fact, sources = record.fact(node), node.all_input_nodes
    if not fact.is_tensor or g.operation(node) == g.LOAD:
        return False
    if g.operation(node) in ELEMENTWISE:
        sources = [
            s for s in sources if record.fact(s).is_tensor and record.fact(s).dtype != "bool"
        ]
        if len(sources) > 1 and any(record.fact(source).dtype != fact.dtype for source in sources):
            return True
    return any(may_widen(record, source) for source in sources)


def dtype_source(batcher: Batcher, node: fx.Node, value: Value) -> fx.Node:
    """The plainest tensor with a value's dtype."""
    for source in g.upstream(node):
        fact = batcher.fact(source)
        if source.op == "placeholder" and fact.is_tensor and fact.dtype == value.fact.dtype:
            return batcher.value(source).code
    return value.code


def number_dtype(
    batcher: Batcher, code: Code, node: fx.Node, number: fx.Node, fact: Fact, tensor: fx.Node
) -> fx.Node | None:
    """The dtype to give a varying number that meets a tensor with `fact`, unless it needs none."""
    name = g.operation(node)
    if name != "masked_fill" and _int_needs_no_cast(batcher, node, batcher.fact(number), fact):
        return None
    if fact.is_floating or name == "masked_fill":
        return None if fact.dtype == "float64" else code.dtype(tensor)
    like = 1.0 if name == "div" else numbers.sample(batcher, number)
    in_mapped_function = code is not batcher.code  # It cannot use the nodes of the outer graph.
    if isinstance(like, fx.Node) and in_mapped_function:
        raise NeedsFacts(f"{shown(number)} may be an int or a float, which decides a dtype")
    dtype = code.function("torch.result_type", tensor, like)
    info(dtype).hint = "dtype"
    return dtype


def _int_needs_no_cast(batcher: Batcher, node: fx.Node, number: Fact, tensor: Fact) -> bool:
    """Held as int64, a whole number can widen only a tensor of narrower ints."""
    if not number.within(Kind.INT | Kind.BOOL):
        return False
    return (
        number.kind == Kind.BOOL
        or tensor.is_floating
        or tensor.dtype == "int64"
        or g.operation(node) in ("div", *families.COMPARISONS)
        or _is_harmless(batcher, node, tensor, number)
    )


def _is_harmless(batcher: Batcher, node: fx.Node, lead: Fact, other: Fact) -> bool:
    """Whether another dtype changes only the rounding, since the result is cast in the end."""
    demand, name = batcher.demands[node], g.operation(node)
    if demand.dtype_matters or name in families.COMPARISONS:
        return False
    floats = name == "div" or lead.is_floating or other.is_floating
    return floats or (demand.casts == {lead.dtype} and name in ("add", "sub", "mul", g.SELECT))


def _yielding(batcher: Batcher, node: fx.Node, own: _Operand, other: _Operand) -> Value:
    """A varying operand that may have no dims, in the dtype that it would have given way to."""
    (source, value), (partner, tensor) = own, other
    if _promote_as_before(value, tensor):
        return value
    # A fixed tensor with no dims had an equal say, and would now give way to the batch.
    narrows = not tensor.axes and not tensor.has_dims
    lead, follower = (value, tensor) if narrows else (tensor, value)
    if _is_harmless(batcher, node, lead.fact, follower.fact):
        return value
    if tensor.axes and not tensor.has_dims and value.fact.shape.rank != 0:
        raise NeedsFacts(f"the dtype of {shown(node)} depends on ranks that are not known")
    samples = _one(batcher, partner, tensor), _one(batcher, source, value)
    dtype = batcher.code.function("torch.result_type", *samples)
    info(dtype).hint = "dtype"
    return value.with_code(batcher.code.method("to", value.code, dtype))


def _promote_as_before(value: Value, other: Value) -> bool:
    """Whether two tensors give the same dtype, whichever of them has dims."""
    a, b = value.fact, other.fact
    both_gain_dims = bool(other.axes) and (a.shape == b.shape or value.rank == other.rank == 0)
    float_wins = any(x.is_floating and y.dtype in _WHOLE_DTYPES for x, y in ((a, b), (b, a)))
    return a.dtype == b.dtype or "bool" in (a.dtype, b.dtype) or both_gain_dims or float_wins


def _one(batcher: Batcher, node: fx.Node, value: Value) -> fx.Node:
    """A tensor that promotes as one trip's value does."""
    plain = dtype_source(batcher, node, value)
    if value.fact.shape.dims:
        return plain if g.operation(node) == g.LOAD else value.code
    if not value.axes:
        return batcher.value(node).code
    if value.fact.shape.rank == 0:
        return batcher.code.method("new_zeros", plain, ())
    is_load = g.operation(node) == g.LOAD and not info(g.operand(node)).axes
    if not is_load or not all(batcher.fact(index).within(WHOLE) for index in g.indices(node)):
        raise NeedsFacts(f"the dtype of {shown(node)} depends on a rank that is not known")
    batcher.site.needs_trips.update(value.axes)
    return batcher.code.subscript(batcher.value(g.operand(node)).code, [0] * len(g.indices(node)))


def _require_harmless(batcher: Batcher, node: fx.Node, own: Fact, unknown: fx.Node) -> None:
    """An operand of unknown type may be a tensor with no dims and a wider dtype."""
    if not _is_harmless(batcher, node, own, batcher.fact(unknown)):
        raise NeedsFacts(f"the dtype of {shown(node)} depends on a type that is not known")
