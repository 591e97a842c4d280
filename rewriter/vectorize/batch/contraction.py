"""A sum of products as one matrix product, which never holds all the terms."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import replace

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import ITEM, Value
from rewriter.vectorize.batch.promotion import WIDE_DTYPES, dtype_source
from rewriter.vectorize.graph import Axis, Test, info, shown
from rewriter.vectorize.memory import grows, is_too_large_to_sum
from rewriter.vectorize.refusal import NeedsFacts


def _factors(node: fx.Node, shift: int = 0) -> list[tuple[fx.Node, int]]:
    """The factors of a product, each with the number of the result's dims that follow its own."""
    parts = [argument for argument in node.args if isinstance(argument, fx.Node)]
    name = g.operation(node) if len(parts) == 2 and not node.kwargs and info(node).axes else ""
    if name == "mul":
        return [found for part in parts for found in _factors(part, shift)]
    if name in ("outer", "ger"):
        return [(parts[0], shift + 1), (parts[1], shift)]
    return [(node, shift)]


def contracted(batcher: Batcher, term: fx.Node, axes: Sequence[Axis], total: Value) -> Value | None:
    """The sum of a term over some axes, in the dtype of the tensor that it is added to.

    None if the terms are few enough to hold, or are no plain product.
    """
    if batcher.parent or total.code.op != "placeholder" or not _is_large_product(batcher, term):
        return None
    if not set(axes) <= info(term).axes:  # `einsum` would count the term once, not once a trip.
        return None
    parts = [(batcher.operand(factor), shift) for factor, shift in _factors(term)]
    values = [value for value, _ in parts]
    if any(value.rank is None or value.padded for value in values):
        raise NeedsFacts(f"the ranks in {shown(term)} are not known", info(term).syntax)
    if not total.fact.is_floating:  # CUDA multiplies no matrices of integers.
        batcher.site.assume(f"{info(total.code).spelling}.is_floating_point()", info(term).syntax)
    rank = max((value.rank or 0) + shift for value, shift in parts)
    kept = [axis for axis in batcher.axes_of(values) if axis not in axes]
    own = list(reversed(range(rank)))
    letters = _letters([*kept, *axes, *own])
    inputs = [_subscripts(value, shift, letters) for value, shift in parts]
    output = "".join([letters[axis] for axis in kept] + [letters[dim] for dim in own])
    code, wider = batcher.code, _wider_dtype(batcher, term, values, total)
    operands = [_like(batcher, value, total, wider) for value in values]
    device = code.attribute(code.attribute(total.code, "device"), "type")
    # The loop had no matrix product for autocast to lower.
    no_autocast = Test(code.function("torch.autocast", device, enabled=False))
    with code.under((*code.path, no_autocast)):
        if rank == 0 and _is_matmul(inputs, output):
            result = code.operator("matmul", *operands)
        else:
            result = code.function("torch.einsum", f"{','.join(inputs)}->{output}", *operands)
    info(result).name = batcher.site.new_name("summed", "product")
    if wider:
        result = code.method("to", result, code.dtype(total.code))
    fact = replace(batcher.fact(term), dtype=total.fact.dtype)
    return Value(result, (*kept, *[ITEM] * rank), fact, total.device)


def _is_large_product(batcher: Batcher, term: fx.Node) -> bool:
    """Whether it is too large to hold, though each of its factors is not."""
    factors = [factor for factor, _ in _factors(term)]
    return (
        is_too_large_to_sum(batcher.record, term)
        and len(factors) > 1
        and all(batcher.fact(f).is_tensor and not grows(batcher.record, f) for f in factors)
    )


def _is_matmul(inputs: list[str], output: str) -> bool:
    """Whether the subscripts have the form `ik,kj->ij`."""
    inner = inputs[0][-1:]
    return len(output) == 2 and inputs == [output[0] + inner, inner + output[1]]


def _letters(keys: Sequence[Axis | int]) -> dict[Axis | int, str]:
    """For each axis, and for each own dim by its distance from the last."""
    letters: dict[Axis | int, str] = {}
    for key in keys:
        wishes = (key.name if isinstance(key, Axis) else "") + string.ascii_lowercase
        letters[key] = next(
            c for c in wishes if c in string.ascii_letters and c not in letters.values()
        )
    return letters


def _subscripts(value: Value, shift: int, letters: dict[Axis | int, str]) -> str:
    own = iter(reversed(range(shift, shift + (value.rank or 0))))
    return "".join(
        letters[label if isinstance(label, Axis) else next(own)] for label in value.layout
    )


def _wider_dtype(
    batcher: Batcher, term: fx.Node, factors: list[Value], total: Value
) -> fx.Node | None:
    """The dtype to multiply in, where a factor may not fit the total's though the product does."""
    code = batcher.code
    others = {value.fact.dtype: value for value in factors if value.fact.dtype != total.fact.dtype}
    if not others or total.fact.dtype in WIDE_DTYPES:
        return None
    dtype = code.dtype(total.code)
    for value in others.values():
        plain = dtype_source(batcher, term, value)
        dtype = code.function("torch.promote_types", dtype, code.dtype(plain))
        info(dtype).hint = "dtype"
    return dtype


def _like(batcher: Batcher, value: Value, total: Value, wider: fx.Node | None) -> fx.Node:
    moved = batcher.places.moved(value, total.device).code
    if not wider and value.fact.dtype == total.fact.dtype:
        return moved
    return batcher.code.method("to", moved, wider or batcher.code.dtype(total.code))
