"""Where the loop axes lie in a batched value, and how to move them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from rewriter.analysis.facts.fact import Fact, Kind, Shape
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.reasons import unknown_rank
from rewriter.vectorize.graph import Axis, info
from rewriter.vectorize.refusal import NeedsFacts


class Own(enum.Enum):
    """Dims that one trip's value has."""

    ITEM = "one of them"
    REST = "any number of them"


ITEM, REST = Own.ITEM, Own.REST
Label = Axis | Own
Layout = tuple[Label, ...]
ALL = slice(None)


@dataclass(frozen=True)
class Value:
    """All trips' values in one. Python's numbers are held as int64, float64 or bool tensors."""

    code: fx.Node
    layout: Layout
    fact: Fact  # Of one trip's value.
    device: str = ""
    # An operand of unknown rank may have put sizes of 1 in front, which only a store ignores.
    padded: bool = False

    @property
    def axes(self) -> tuple[Axis, ...]:
        return axes_in(self.layout)

    @property
    def rank(self) -> int | None:
        """Of one trip's value."""
        return None if REST in self.layout else self.layout.count(ITEM)

    @property
    def has_dims(self) -> bool:
        """Whether one trip's value is sure to be a tensor with dims, which no operator moves."""
        return self.fact.is_tensor and bool(self.fact.shape.dims)

    @property
    def is_fixed_number(self) -> bool:
        """Whether it is one of Python's numbers in the new code too."""
        return self.fact.is_number and not self.axes

    @property
    def is_unknown(self) -> bool:
        """Whether it may be a number or a tensor."""
        return not self.fact.is_tensor and bool(self.fact.kind & Kind.SHAPED)

    def with_code(self, code: fx.Node, layout: Sequence[Label] | None = None) -> Value:
        return replace(self, code=code, layout=self.layout if layout is None else tidy(layout))


def axes_in(layout: Sequence[Label]) -> tuple[Axis, ...]:
    return tuple(label for label in layout if isinstance(label, Axis))


def own_in(layout: Sequence[Label]) -> Layout:
    return tuple(label for label in layout if isinstance(label, Own))


def item_positions(layout: Sequence[Label]) -> list[int]:
    return [position for position, label in enumerate(layout) if label is ITEM]


def own_dims(shape: Shape) -> Layout:
    return (REST,) if shape.rest else (ITEM,) * len(shape.dims)


def tidy(layout: Sequence[Label]) -> Layout:
    """Fold own dims that touch `REST` into it, so that equal arrangements compare equal."""
    labels: list[Label] = []
    for label in layout:
        while label is REST and labels and isinstance(labels[-1], Own):
            labels.pop()
        if not (label is ITEM and labels[-1:] == [REST]):
            labels.append(label)
    return tuple(labels)


def dim_at(layout: Layout, position: int) -> int:
    """The `dim` argument for a position of a layout."""
    return position - len(layout) if REST in layout[:position] else position


def past_axes(dim: int, axes: Sequence[Axis]) -> int:
    """What a dim becomes once axes stand in front."""
    return dim + len(axes) if dim >= 0 else dim


def dim_argument(dims: Sequence[int]) -> int | tuple[int, ...]:
    return dims[0] if len(dims) == 1 else tuple(dims)


def axis_dim(value: Value, axis: Axis) -> int:
    require_unpadded(value)
    return dim_at(value.layout, value.layout.index(axis))


def item_dim(value: Value, dim: int) -> int:
    """The `dim` argument for a dim of one trip's value. With an unknown rank, axes must lead."""
    require_unpadded(value)
    positions = item_positions(value.layout)
    if value.rank is None:
        # On a value with no dims, torch takes dim 0 or -1, which here would land on an axis.
        if not value.fact.shape.dims and dim in (0, -1):
            raise unknown_rank()
        return past_axes(dim, value.axes)
    if not -len(positions) <= dim < len(positions):
        raise NeedsFacts(f"dim {dim} is taken of a value with {len(positions)} dims")
    holds_as_written = dim < 0 and positions[dim] == len(value.layout) + dim
    return dim if holds_as_written else positions[dim]


def leading(code: Code, value: Value, order: Sequence[Axis] = ()) -> Value:
    """The same value with its axes in front: in `order`, or else in the order that they have."""
    axes = [axis for axis in order if axis in value.axes] or list(value.axes)
    return arranged(code, value, tidy([*axes, *own_in(value.layout)]))


def arranged(code: Code, value: Value, layout: Layout) -> Value:
    """The same dims, with the axes where `layout` has them."""
    if value.layout == layout:
        return value
    require_unpadded(value)
    if REST not in layout:
        items = iter(item_positions(value.layout))
        order = [next(items) if label is ITEM else value.layout.index(label) for label in layout]
        return value.with_code(permuted(code, value.code, order), layout)
    sources = tuple(axis_dim(value, axis) for axis in value.axes)
    targets = tuple(dim_at(layout, layout.index(axis)) for axis in value.axes)
    if sources != targets and {*sources, *targets} == {0, 1}:
        return value.with_code(code.method("transpose", value.code, 0, 1), layout)
    moved = code.method("movedim", value.code, dim_argument(sources), dim_argument(targets))
    return value.with_code(moved, layout)


def permuted(code: Code, tensor: fx.Node, order: Sequence[int]) -> fx.Node:
    moved = [position for position, source in enumerate(order) if position != source]
    if not moved:
        return tensor
    if len(order) == 2:
        return code.method("t", tensor)
    if len(moved) == 2:
        return code.method("transpose", tensor, *moved)
    return code.method("permute", tensor, *order)


def aligned(code: Code, value: Value, layout: Layout, rest: fx.Node | None = None) -> Value:
    """Ready to broadcast against a value of the given layout.

    If that has `REST`, this value has the same own dims or none, and `rest` counts the dims in it.
    """
    if value.layout == layout or not value.layout:
        return value
    if REST in layout and value.rank is not None:
        return _spread(code, value, layout, rest)
    present = _present(value, layout)
    kept = tuple(label for label, here in zip(layout, present, strict=True) if here)
    ordered = arranged(code, value, tidy(kept))
    indices = _new_dims(layout, present, from_the_end=value.padded)
    return ordered.with_code(code.subscript(ordered.code, indices), layout)


def _present(value: Value, layout: Layout) -> list[bool]:
    """Which dims of a layout a value has. With fewer own dims, it has the last ones."""
    missing = 0 if REST in layout else layout.count(ITEM) - value.layout.count(ITEM)
    lacking = item_positions(layout)[: max(missing, 0)]
    return [
        label in value.axes if isinstance(label, Axis) else position not in lacking
        for position, label in enumerate(layout)
    ]


def _new_dims(layout: Layout, present: Sequence[bool], from_the_end: bool) -> list[Any]:
    """The indices that insert the missing dims. Broadcasting supplies those in front."""
    first = present.index(True)
    if all(present[first:]):
        return []
    pairs = zip(layout[first:], present[first:], strict=True)
    indices = [(... if label is REST else ALL) if here else None for label, here in pairs]
    start = indices.index(None)
    if ... in indices[start:] and from_the_end:
        raise unknown_rank()
    many_colons = start > 2 and ... not in indices
    return [..., *indices[start:]] if from_the_end or many_colons else indices


def _spread(code: Code, value: Value, layout: Layout, rest: fx.Node | None) -> Value:
    """Give single elements as many trailing dims of size 1 as the other operand needs."""
    split = layout.index(REST)
    before, after = layout[:split], layout[split + 1 :]
    if value.rank == 0 and not set(value.axes) & set(before):
        return replace(aligned(code, value, after), layout=layout)
    if value.rank != 0 or rest is None or after:
        raise NeedsFacts("the ranks of two operands are not known")
    ordered = arranged(code, value, tuple(label for label in before if label in value.axes))
    sizes = [
        label.size_in_shape if isinstance(label, Axis) and label in value.axes else 1
        for label in before
    ]
    # A list, since TorchScript cannot multiply a tuple.
    ones = code.operator("mul", [1], rest)
    info(ones).fact = info(rest).fact = Fact(Kind.INT)  # As cheap to repeat as a number is.
    shape = code.operator("add", sizes, ones)
    info(shape).hint = "shape"
    require_unpadded(value)
    return ordered.with_code(code.method("view", ordered.code, shape), layout)


def expanded(code: Code, value: Value, axes: Sequence[Axis]) -> Value:
    """The same value with all the given axes in front, repeated along those that it lacks."""
    value = leading(code, value, axes)
    if set(axes) <= set(value.axes):
        return value
    layout = (*axes, *value.layout[len(value.axes) :])
    sizes: list[Any] = [-1 if axis in value.axes else axis.size for axis in axes]
    grown = code.subscript(value.code, [ALL if axis in value.axes else None for axis in axes])
    if value.rank is not None:
        return value.with_code(code.method("expand", grown, *sizes, *[-1] * value.rank), layout)
    rank = code.operator("sub", code.method("dim", value.code), len(value.axes))
    shape = code.operator("add", sizes, code.operator("mul", [-1], rank))
    return value.with_code(code.method("expand", grown, shape), layout)


def require_unpadded(*values: Value) -> None:
    if any(value.padded for value in values):
        raise unknown_rank()
