"""The shapes that subscripts, broadcasting and reshaping give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from rewriter.analysis.facts.fact import Fact, Kind, Shape, Symbols
from rewriter.analysis.facts.sizes import ONE, ZERO, Size, product


@dataclass(frozen=True)
class Slice:
    start: Fact | None = None
    stop: Fact | None = None
    step: Fact | None = None

    @property
    def parts(self) -> tuple[Fact | None, ...]:
        return self.start, self.stop, self.step


Index = Fact | Slice
# A number that serves as an index or a size can only be an int.
WHOLE = Kind.INT | Kind.FLOAT


def broadcast(shapes: Sequence[Shape], symbols: Symbols) -> Shape:
    shapes = [shape for shape in dict.fromkeys(shapes) if shape.rank != 0]
    if len(shapes) < 2:
        return shapes[0] if shapes else Shape()
    if any(shape.rest for shape in shapes):
        least_rank = max(len(shape.dims) for shape in shapes)
        return Shape((), symbols.new("t", frozenset(shapes))).opened(least_rank)
    dims = []
    for column in zip_longest(*(reversed(shape.dims) for shape in shapes), fillvalue=ONE):
        sizes = frozenset(column) - {ONE} or {ONE}
        fixed = [size for size in sizes if size.constant is not None or len(sizes) == 1]
        dims.append(fixed[0] if fixed else symbols.size(sizes))
    return Shape(tuple(reversed(dims)))


def is_scalar_index(index: Index) -> bool:
    if isinstance(index, Slice):
        return False
    integral = index.is_tensor and index.shape.rank == 0 and index.dtype not in ("bool", "uint8")
    return index.within(WHOLE) or integral


def subscript(base: Fact, indices: Sequence[Index], symbols: Symbols) -> Fact:
    """`base[indices]`, for a tensor or an array."""
    result = replace(base, shape=symbols.shape(), fresh=False, contiguous=False, squeezed=False)
    shape = _indexed(base, indices, symbols)
    if shape is None:
        return result
    if not base.is_tensor and not shape.dims:  # An array's element is a number.
        return replace(result, kind=base.kind | Kind.NUMBER, shape=shape, value=None)
    leading = all(is_scalar_index(index) for index in indices)
    return replace(result, shape=shape, contiguous=base.contiguous and leading)


def _indexed(base: Fact, indices: Sequence[Index], symbols: Symbols) -> Shape | None:
    used = sum(not (_is(index, None) or _is(index, ...)) for index in indices)
    shape = base.shape.opened(used)
    remaining, dims = list(shape.dims), []
    for index in indices:
        if _is(index, None):
            dims.append(ONE)
        elif _is(index, ...):
            if shape.rest:
                return None
            skipped = len(shape.dims) - used
            dims, remaining = dims + remaining[:skipped], remaining[skipped:]
        elif not remaining:
            return None
        elif isinstance(index, Slice):
            dims.append(_slice_length(index, remaining.pop(0), symbols))
        elif is_scalar_index(index):
            del remaining[0]
        elif base.is_tensor and _is_sole_index_tensor(index, indices):
            dims += index.shape.dims
            del remaining[0]
        else:
            return None
    return shape.with_dims(dims + remaining)


def _is(index: Index, constant: object) -> bool:
    return isinstance(index, Fact) and index.constant is constant


def _is_sole_index_tensor(index: Fact, indices: Sequence[Index]) -> bool:
    """Its dims take the place of the one that it indexes. Those of several may move."""
    tensors = [i for i in indices if isinstance(i, Fact) and i.is_tensor and i.shape.rank != 0]
    return tensors == [index] and index.dtype == "int64" and index.shape.rank is not None


def _slice_length(index: Slice, size: Size, symbols: Symbols) -> Size:
    if not all(part.within(WHOLE) and part.value for part in index.parts if part):
        return symbols.size()
    bounds = [part.value if part else None for part in index.parts]
    if bounds[0] in (None, ZERO) and bounds[1] in (None, size) and bounds[2] in (None, ONE):
        return size
    numbers = [bound.constant if bound else None for bound in bounds]
    all_constant = numbers.count(None) == bounds.count(None)
    if size.constant is not None and all_constant and numbers[2] != 0:
        return Size.of(len(range(size.constant)[slice(*numbers)]))
    return symbols.size((size, *bounds))


def listed(arguments: Sequence[Fact]) -> Sequence[Fact] | None:
    """Sizes or dims, which torch takes one by one or in a tuple."""
    if len(arguments) == 1 and not arguments[0].within(Kind.NUMBER | Kind.SHAPED):
        return arguments[0].items
    return arguments


def constants(facts: Sequence[Fact] | None) -> list[int] | None:
    values = [fact.constant for fact in facts or ()]
    return values if facts is not None and all(type(v) is int for v in values) else None


def shape_from(arguments: Sequence[Fact], symbols: Symbols) -> Shape:
    """The shape that the size arguments of a factory or of `view` describe."""
    sizes = listed(arguments)
    if sizes is None:
        return described(arguments[0]) or symbols.shape()
    return Shape(tuple(size.value or symbols.size() for size in sizes))


# Marks the fact of `x.shape` where the rank is unknown. Its `shape` is the length, then x's sizes.
SHAPE_ITEM = Fact(Kind.INT)


def shape_fact(shape: Shape, symbols: Symbols) -> Fact:
    """The fact of `x.shape`."""
    if shape.rest is None:
        return Fact.sequence([Fact.integer(size) for size in shape.dims])
    return Fact(Kind.LIST, shape.with_dims([symbols.size(shape), *shape.dims]), item=SHAPE_ITEM)


def described(fact: Fact) -> Shape | None:
    """The shape whose `x.shape` a fact is, where its rank is unknown."""
    return fact.shape.with_dims(fact.shape.dims[1:]) if fact.item is SHAPE_ITEM else None


def reshaped(name: str, shape: Shape, arguments: Sequence[Fact], symbols: Symbols) -> Shape | None:
    """The result of one of `families.RESHAPES`, or None where that is unknown."""
    if name.endswith("_as"):
        return arguments[0].shape if arguments else None
    if name in ("view", "reshape", "expand", "repeat"):
        return _resized(name, shape, arguments, symbols)
    dims = constants(listed(arguments))
    if name == "t" and shape.rank is not None:
        return Shape(shape.dims[::-1])
    if dims is None or name == "t":
        return None
    if name == "flatten":
        return _flattened(shape, dims, symbols)
    return _rearranged(name, shape, dims)


def _rearranged(name: str, shape: Shape, dims: list[int]) -> Shape | None:
    if not dims or (shape.rest and min(dims) < 0):
        return None
    added = 1 if name == "unsqueeze" else 0  # Its dim may be one past the last.
    shape = shape.opened(max(dims) + 1 - added)
    sizes = list(shape.dims)
    count = len(sizes) + added
    if not all(-count <= dim < count for dim in dims):
        return None
    match name, [dim % count for dim in dims]:
        case "unsqueeze", [dim]:
            sizes.insert(dim, ONE)
        case "squeeze", [dim] if sizes[dim] == ONE:
            del sizes[dim]
        case "transpose", [first, second]:
            sizes[first], sizes[second] = sizes[second], sizes[first]
        case "movedim", [source, target]:
            sizes.insert(target, sizes.pop(source))
        case "permute", order:
            return Shape(tuple(sizes[dim] for dim in order))
        case _:
            return None
    return shape.with_dims(sizes)


def _resized(name: str, shape: Shape, arguments: Sequence[Fact], symbols: Symbols) -> Shape | None:
    if not arguments or arguments[0].kind == Kind.DTYPE:
        return None
    asked = shape_from(arguments, symbols)
    if name == "repeat":
        return symbols.shape(asked.rank)
    dims = list(asked.dims)
    for position, size in enumerate(dims):
        if size.constant == -1 and shape.rank is not None and asked.rank is not None:
            others = product(dims[:position] + dims[position + 1 :])
            kept = shape.size(position - len(dims))
            found = kept if name == "expand" else product(shape.dims).divided_by(others)
            dims[position] = found or symbols.size()
        elif not symbols.is_never_negative(size):  # It may be -1.
            dims[position] = symbols.size()
    return asked.with_dims(dims)


def _flattened(shape: Shape, dims: list[int], symbols: Symbols) -> Shape | None:
    first = dims[0] if dims else 0
    last = dims[1] if len(dims) > 1 else -1
    if shape.rest:
        if first < 0 or last != -1:
            return None
        return Shape((*shape.opened(first).dims[:first], symbols.size((shape, first))))
    count = max(len(shape.dims), 1)
    first, stop = first % count, last % count + 1
    return Shape((*shape.dims[:first], product(shape.dims[first:stop]), *shape.dims[stop:]))


def reduced(shape: Shape, dims: list[int] | None, keep: bool) -> Shape | None:
    """The shape after a reduction over some dims, or over all."""
    if dims is None:
        if not keep:
            return Shape()
        return None if shape.rest else Shape((ONE,) * len(shape.dims))
    if not dims or (shape.rest and min(dims) < 0):
        return None
    if keep and shape.rest and not shape.dims and max(dims) == 0:
        return None  # torch also takes dim 0 of a tensor that has no dims, and adds none.
    shape = shape.opened(max(dims) + 1)
    gone = {dim % max(len(shape.dims), 1) for dim in dims}
    sizes = [
        ONE if k in gone else size for k, size in enumerate(shape.dims) if keep or k not in gone
    ]
    return shape.with_dims(sizes)


def multiplied(name: str, left: Shape, right: Shape, symbols: Symbols) -> Shape | None:
    """The result of one of `families.PRODUCTS`."""
    if left.rest or right.rest or not left.dims or not right.dims:
        return None
    if name in ("outer", "ger"):
        return Shape((left.dims[0], right.dims[0]))
    batch = broadcast([Shape(left.dims[:-2]), Shape(right.dims[:-2])], symbols)
    rows, columns = left.dims[-2:-1], right.dims[1:][-1:]  # A vector has neither.
    return Shape((*batch.dims, *rows, *columns))
