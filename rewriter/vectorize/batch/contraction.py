"""A sum of products as one matrix product, which never holds all the terms."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import replace

from torch import fx

from rewriter.analysis.facts.fact import Fact
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.batcher import Batcher
from rewriter.vectorize.batch.layout import ITEM, Value
from rewriter.vectorize.graph import Axis, Test, info
from rewriter.vectorize.memory import grows
from rewriter.vectorize.refusal import NeedsFacts, quote


def factors(node: fx.Node, shift: int = 0) -> list[tuple[fx.Node, int]]:
    """The factors of a product, each with the number of the result's dims that follow its own."""
    parts = [argument for argument in node.args if isinstance(argument, fx.Node)]
    name = g.operation(node) if len(parts) == 2 and not node.kwargs and info(node).axes else ""
    if name == "mul":
        return [found for part in parts for found in factors(part, shift)]
    if name in ("outer", "ger"):
        return [(parts[0], shift + 1), (parts[1], shift)]
    return [(node, shift)]


def contracted(batcher: Batcher, term: fx.Node, axes: Sequence[Axis], total: Value) -> Value | None:
    """The sum of a term over some axes, in the dtype of the tensor that it is added to."""
    parts, code = factors(term), batcher.code
    plain = all(
        batcher.fact(part).is_tensor and not grows(batcher.record, part) for part, _ in parts
    )
    if len(parts) < 2 or not plain or batcher.parent or total.code.op != "placeholder":
        return None
    values = [batcher.operand(part) for part, _ in parts]
    if any(value.rank is None or value.padded for value in values):
        raise NeedsFacts(
            f"the ranks in {quote(info(term).syntax)} are not known", info(term).syntax
        )
    if not total.fact.is_floating:  # CUDA multiplies no matrices of integers.
        batcher.site.assume(f"{info(total.code).spelling}.is_floating_point()", info(term).syntax)
    rank = max((value.rank or 0) + shift for value, (_, shift) in zip(values, parts, strict=True))
    kept = [
        axis for axis in batcher.order if axis not in axes and any(axis in v.axes for v in values)
    ]
    letters = _letters([*kept, *axes], rank)
    inputs = [
        _subscripts(value, shift, letters) for value, (_, shift) in zip(values, parts, strict=True)
    ]
    output = "".join(letters[key] for key in (*kept, *reversed(range(rank))))
    operands = [_like(batcher, value, total) for value in values]
    device = code.attribute(code.attribute(total.code, "device"), "type")
    outer = code.path
    # The loop had no matrix product for autocast to lower.
    code.path += (Test(code.function("torch.autocast", device, enabled=False)),)
    if (
        len(inputs) == 2
        and rank == 0
        and len(output) == 2
        and inputs == [output[0] + inputs[0][-1], inputs[0][-1] + output[1]]
    ):
        result = code.operator("matmul", *operands)
    else:
        result = code.function("torch.einsum", f"{','.join(inputs)}->{output}", *operands)
    info(result).name, code.path = batcher.site.new_name("summed", "product"), outer
    fact: Fact = replace(batcher.fact(term), dtype=total.fact.dtype)
    return Value(result, (*kept, *[ITEM] * rank), fact, total.device)


def _letters(axes: Sequence[Axis], rank: int) -> dict[Axis | int, str]:
    """For each axis, and for each own dim by its distance from the last."""
    letters: dict[Axis | int, str] = {}
    for key in (*axes, *reversed(range(rank))):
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


def _like(batcher: Batcher, value: Value, total: Value) -> fx.Node:
    moved = batcher.places.moved(value, total.device).code
    if value.fact.dtype == total.fact.dtype:
        return moved
    return batcher.code.method("to", moved, batcher.code.attribute(total.code, "dtype"))
