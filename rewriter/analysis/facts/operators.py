"""What torch's operators give, from what is known of their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from rewriter.analysis import torch_api
from rewriter.analysis.facts import factories, families, shapes
from rewriter.analysis.facts.call import Call, device_named
from rewriter.analysis.facts.fact import FLOATING, Fact, Kind, Shape, Symbols
from rewriter.analysis.facts.sizes import Size, product

_DTYPE_ALIASES = torch_api.CASTS.keys() - {"byte", "char"}
_DTYPES = {*torch_api.CASTS.values(), "complex64", "complex128", "cfloat", "cdouble"}
_KEEP_ORDER = {"flatten", "reshape", "reshape_as", "squeeze", "unsqueeze", "view", "view_as"}
# Of `families.OTHERS`, as is anything that pools.
_KEEP_RANK = {"conv1d", "conv2d", "conv3d", "gather", "index_select", "interpolate", "pad"}
_KEEP_DTYPE = {"diag", "gather", "index_select", "pad", "repeat_interleave", "tile"}


def dtype_named(dotted: str) -> Fact | None:
    name = dotted.removeprefix("torch.")
    name = torch_api.CASTS[name] if name in _DTYPE_ALIASES else name
    return Fact(Kind.DTYPE, dtype=name) if dotted.startswith("torch.") and name in _DTYPES else None


def attribute(base: Fact, name: str, symbols: Symbols) -> Fact | None:
    """`base.name`, where that is one of a tensor's or array's own attributes."""
    if name in ("values", "indices") and base.items and base.items[0].is_tensor:
        return base.items[("values", "indices").index(name)] if len(base.items) == 2 else None
    if not base.within(Kind.SHAPED):
        return None
    if name == "shape":
        return shapes.shape_fact(base.shape, symbols)
    if name == "ndim":
        return _query(Call("dim", [base], {}, symbols))
    if name in ("dtype", "device"):
        return Fact(Kind[name.upper()], dtype=base.dtype, device=base.device)
    if name == "data" and base.is_tensor:
        return replace(base, fresh=False)
    if name in ("T", "mT"):
        dims = base.shape.dims
        turned = Shape(dims[::-1] if name == "T" else (*dims[:-2], *dims[-2:][::-1]))
        return _view(base, None if base.shape.rest else turned, symbols)
    return None


def apply(call: Call) -> Fact | None:
    """The result of a torch function or tensor method. None where it is not in the tables."""
    rule = _RULES.get(call.name)
    if call.name in ("max", "min") and (other := call.get(1, "other")) and other.is_tensor:
        rule = _broadcasting
    usable = call.arguments or rule is factories.made
    return rule(call) if rule and usable and "out" not in call.keywords else None


def _view(base: Fact, shape: Shape | None, symbols: Symbols) -> Fact:
    return Fact(base.kind, shape or symbols.shape(), base.dtype, base.device, fresh=base.fresh)


def _floating(fact: Fact, symbols: Symbols) -> str:
    if fact.is_floating:
        return fact.dtype
    if fact.dtype.startswith(("int", "uint", "bool")):
        return "default"
    return symbols.new("f", fact.dtype)


def _real(dtype: str, symbols: Symbols) -> str:
    """The dtype of a magnitude. A floating symbol may stand for a complex dtype."""
    return dtype if dtype in FLOATING else symbols.new("f", ("real", dtype))


def _unary(call: Call) -> Fact:
    source = call.arguments[0]
    dtype = "bool" if call.name in families.UNARY_BOOL else source.dtype
    if call.name in families.UNARY_FLOATING:
        dtype = _floating(source, call.symbols)
    elif call.name in ("abs", "absolute") and source.is_floating:
        dtype = _real(dtype, call.symbols)
    elif call.name in ("square", "abs", "absolute") and not source.is_floating and dtype != "int64":
        dtype = call.symbols.new("d", (call.name, dtype))  # Of bools and complex numbers.
    made = call.tensor(source.shape, source, dtype)
    # `relu`, `elu` and their like also take `inplace` by position.
    in_place = "inplace" in call.keywords or (len(call.arguments) > 1 and "elu" in call.name)
    return replace(made, fresh=not in_place, contiguous=source.contiguous, squeezed=source.squeezed)


def _broadcasting(call: Call) -> Fact | None:
    symbols = call.symbols
    given = (*call.arguments, *call.keywords.values())
    operands = [fact for fact in given if not fact.within(Kind.NONE | Kind.OTHER)]
    tensors = [operand for operand in operands if not operand.is_number]
    if not tensors or (call.name == "where" and len(operands) == 1):
        return None
    shape = shapes.broadcast([operand.shape for operand in tensors], symbols)
    device = _common_device(tensors, symbols)
    return Fact(
        Kind.TENSOR,
        shape,
        _broadcast_dtype(call, operands),
        device,
        fresh=True,
        contiguous=all(tensor.contiguous and tensor.shape == shape for tensor in tensors),
        squeezed=len(tensors) == 1 and tensors[0].squeezed,
    )


def _has_dims(fact: Fact) -> bool:
    return fact.is_tensor and bool(fact.shape.dims)


def _common_device(tensors: Sequence[Fact], symbols: Symbols) -> str:
    """A tensor with dims decides, since one without may be on the CPU wherever the rest are."""
    if lead := next(filter(_has_dims, tensors), None):
        return lead.device
    devices = frozenset(tensor.device for tensor in tensors)
    return tensors[0].device if len(devices) == 1 else symbols.new("v", devices)


def _broadcast_dtype(call: Call, operands: Sequence[Fact]) -> str:
    if call.name in families.COMPARISONS:
        return "bool"
    if call.name == "masked_fill":
        return operands[0].dtype
    if call.name == "where":
        operands = [operand for operand in operands if operand.dtype != "bool"] or operands
    floats = call.name in families.BINARY_FLOATING and "rounding_mode" not in call.keywords
    return _promoted(operands, floats, call.symbols)


def _promoted(operands: Sequence[Fact], floats: bool, symbols: Symbols) -> str:
    tensors = [operand for operand in operands if not operand.is_number]
    numbers = [operand for operand in operands if operand.is_number]
    floats = floats or any(operand.is_floating for operand in operands)
    if any(_has_dims(tensor) and tensor.is_floating for tensor in tensors):
        # That outranks operands with no dimensions, and integers.
        tensors = [t for t in tensors if t.shape.rank != 0 and t.dtype not in ("bool", "int64")]
    if len({tensor.dtype for tensor in tensors}) == 1 and all(t.is_tensor for t in tensors):
        first = tensors[0]
        if floats:
            return _floating(first, symbols)
        if not numbers or (first.dtype == "int64" and all(n.kind == Kind.INT for n in numbers)):
            return first.dtype
    return symbols.dtype(floats)


def _cast(call: Call) -> Fact:
    source, name = call.arguments[0], call.name
    dtype, device = torch_api.CASTS.get(name, source.dtype), source.device
    if name in ("cpu", "cuda"):
        device = "cpu" if name == "cpu" else call.symbols.new("v")
    elif name in ("to", "type_as"):
        dtype, device = _destination(call)
    keeps_order = source.contiguous and "memory_format" not in call.keywords
    return Fact(
        Kind.TENSOR,
        source.shape,
        dtype,
        device,
        fresh=source.fresh or name == "clone",
        contiguous=keeps_order or name == "contiguous",
        squeezed=source.squeezed,
    )


def _destination(call: Call) -> tuple[str, str]:
    """The dtype and device after `to`, whose arguments may each be either, or a tensor."""
    (source, *targets), symbols = call.arguments, call.symbols
    dtype, device = source.dtype, source.device
    if given := call.get(None, "dtype"):
        targets.append(given)
    for target in targets:
        if target.kind & (Kind.DTYPE | Kind.TENSOR):
            known = target.within(Kind.DTYPE) or target.is_tensor
            dtype = target.dtype if known else symbols.new("d")
        if target.kind != Kind.DTYPE:
            device = device_named(target, symbols)
    if given := call.get(None, "device"):
        device = device_named(given, symbols)
    return dtype, device


def _filled(call: Call) -> Fact:
    return call.arguments[0]


def _reduction_dims(call: Call) -> tuple[bool, list[int] | None]:
    """Whether a reduction's dims are known, and which they are. None means all."""
    dim = call.get(families.REDUCTIONS[call.name][0], "dim", "axis")
    if dim is None or (dim.kind == Kind.BOOL and call.name in ("std", "var")):
        return True, None  # A bool in that place is `unbiased`.
    dims = shapes.constants(shapes.listed([dim]))
    return bool(dims), dims


def _reduction(call: Call) -> Fact | None:
    source, name = call.arguments[0], call.name
    known, dims = _reduction_dims(call)
    if not known and name in ("max", "min"):
        return None  # The second argument may be a dim or a tensor.
    keep = call.get(families.REDUCTIONS[name][1], "keepdim", "keepdims") or Fact.literal(False)
    shape = None
    if known and isinstance(keep.constant, bool):
        shape = shapes.reduced(source.shape, dims, keep.constant)
    made = call.tensor(shape, source, _reduced_dtype(name, source, call.symbols))
    return _with_indices(made) if name in ("max", "min") and dims else made


def _reduced_dtype(name: str, source: Fact, symbols: Symbols) -> str:
    dtype = source.dtype
    if name in ("argmax", "argmin", "count_nonzero"):
        return "int64"
    if name in ("any", "all"):  # These give uint8 for uint8.
        return "bool" if dtype == "bool" else symbols.new("d")
    if name in ("sum", "nansum", "prod") and not source.is_floating:
        return "int64" if dtype in ("bool", "int64") else symbols.new("d", ("sum", dtype))
    if name in ("std", "var") or name.endswith("norm"):
        return _real(_floating(source, symbols), symbols)
    return dtype if name in ("max", "min", "amax", "amin") else _floating(source, symbols)


def _with_indices(values: Fact) -> Fact:
    return Fact.sequence([values, replace(values, dtype="int64")])


def _along_dim(call: Call) -> Fact:
    source, name = call.arguments[0], call.name
    dtype = "int64" if name == "argsort" else source.dtype
    if name not in ("argsort", "flip", "roll") and not source.is_floating:
        counts = name.startswith("cum")
        dtype = call.symbols.new("d") if counts else _floating(source, call.symbols)
    return call.tensor(source.shape, source, dtype)


def _ordering(call: Call) -> Fact:
    source = call.arguments[0]
    shape = call.symbols.shape(source.shape.rank) if call.name == "topk" else source.shape
    return _with_indices(call.tensor(shape, source))


def _reshape(call: Call) -> Fact:
    source, name = call.arguments[0], call.name
    arguments = [*call.arguments[1:], *call.keywords.values()]
    in_order = list(call.keywords) in ([], ["dim"], ["start_dim"], ["start_dim", "end_dim"])
    shape = shapes.reshaped(name, source.shape, arguments, call.symbols) if in_order else None
    if name == "view" and len(arguments) == 1 and Kind.DTYPE in arguments[0].kind:
        return call.symbols.unknown(source.kind)
    return replace(
        _view(source, shape, call.symbols),
        fresh=name == "repeat" or (source.fresh and not name.startswith("expand")),
        contiguous=name == "repeat" or (source.contiguous and name in _KEEP_ORDER),
        squeezed=name == "squeeze" and not arguments,
    )


def _product(call: Call) -> Fact | None:
    if len(call.arguments) != 2:
        return None
    left, right = call.arguments
    if ranks := families.PRODUCTS[call.name]:
        left, right = (
            replace(fact, shape=Shape(fact.shape.opened(rank).dims))
            for fact, rank in zip(call.arguments, ranks, strict=True)
        )
    shape = shapes.multiplied(call.name, left.shape, right.shape, call.symbols)
    # Autocast may choose the dtype.
    dtype = call.symbols.dtype(floating=left.is_floating or right.is_floating)
    return call.tensor(shape, left if left.is_tensor else right, dtype)


def _join(call: Call) -> Fact:
    parts, symbols = call.arguments[0], call.symbols
    members = parts.items or ([symbols.loosened(parts.item)] if parts.item else [])
    if not members:
        return replace(symbols.unknown(Kind.TENSOR), fresh=True)
    first, dim = members[0], call.get(1, "dim", "axis") or Fact.literal(0)
    shape: Shape | None = symbols.shape(first.shape.rank, least=1)
    if call.name == "stack":
        shape = shapes.reshaped("unsqueeze", first.shape, [dim], symbols)
        if shape:
            dims = list(shape.dims)
            dims[dim.constant] = parts.shape.size(0) or symbols.size()
            shape = shape.with_dims(dims)
    elif first.shape.rank == 1 and any(member.shape.rank != 1 for member in members):
        shape = None  # `cat` passes over an empty vector, whatever the rank of the rest.
    same = all(member.dtype == first.dtype for member in members)
    dtype = first.dtype if same else symbols.dtype(first.is_floating)
    return call.tensor(shape, first, dtype)


def _other(call: Call) -> Fact:
    source, name, symbols = call.arguments[0], call.name, call.symbols
    if name in ("tril", "triu"):
        return call.tensor(source.shape, source)
    if name == "einsum":
        _, arrow, kept = str(source.constant).replace(" ", "").partition("->")
        rank = len(kept) if arrow and "." not in kept else None
        return replace(symbols.unknown(Kind.TENSOR), shape=symbols.shape(rank))
    keeps_rank = name in _KEEP_RANK or "pool" in name
    shape = symbols.shape(source.shape.rank, len(source.shape.dims)) if keeps_rank else None
    if name == "pad" and shape and (widths := call.get(1, "pad")) and widths.items:
        shape = _padded(source.shape, widths.items) or shape
    if _is_one_loss(call):
        shape = Shape()
    floats = source.is_floating or name.endswith(("_loss", "_similarity", "_entropy", "_distance"))
    dtype = source.dtype if name in _KEEP_DTYPE else symbols.dtype(floats)
    return replace(call.tensor(shape, source, dtype), fresh=name != "diff")


def _is_one_loss(call: Call) -> bool:
    """Whether a loss is reduced to a single number, as it is by default."""
    is_loss = call.name.endswith(("_loss", "_entropy", "_with_logits", "kl_div"))
    has_old_options = len(call.arguments) > 2 or "reduce" in call.keywords
    reduction = call.keywords.get("reduction", Fact.literal("mean")).constant
    return is_loss and not has_old_options and reduction in ("mean", "sum", "batchmean")


def _padded(shape: Shape, widths: Sequence[Fact]) -> Shape | None:
    if shape.rest or len(widths) > 2 * len(shape.dims):
        return None
    dims = list(shape.dims)
    for position, width in enumerate(widths):
        if width.value is None:
            return None
        dims[-1 - position // 2] += width.value
    return Shape(tuple(dims))


def _query(call: Call) -> Fact:
    shape, symbols = call.arguments[0].shape, call.symbols
    if call.name in ("dim", "ndimension"):
        return Fact.integer(symbols.size(shape) if shape.rank is None else Size.of(shape.rank))
    if call.name in ("numel", "nelement"):
        return Fact.integer(symbols.size((shape, 0)) if shape.rest else product(shape.dims))
    dim = call.get(1, "dim")
    if dim is None:
        return shapes.shape_fact(shape, symbols)
    size = None if dim.whole_constant is None else shape.size(dim.whole_constant)
    return Fact.integer(size or symbols.size())


def _item(call: Call) -> Fact:
    source = call.arguments[0]
    kind = {"bool": Kind.BOOL, "int64": Kind.INT}.get(source.dtype, Kind.NUMBER)
    return call.symbols.unknown(Kind.FLOAT if source.is_floating else kind)


def _export(call: Call) -> Fact:
    source = call.arguments[0]
    if call.name == "numpy":
        return Fact(Kind.ARRAY, source.shape, source.dtype, "cpu")
    return call.symbols.unknown(Kind.LIST | Kind.NUMBER)


def _wrapped(call: Call) -> Fact:
    return replace(call.arguments[0], kind=Kind.TENSOR, fresh=False)


_RULES: dict[str, Callable[[Call], Fact | None]] = {
    **dict.fromkeys(factories.NAMES, factories.made),
    **dict.fromkeys(("as_tensor", "from_numpy"), factories.from_data),
    **dict.fromkeys(families.UNARY, _unary),
    **dict.fromkeys(families.BROADCASTING, _broadcasting),
    **dict.fromkeys((*torch_api.CASTS, *families.COPIES, *families.MOVES), _cast),
    **dict.fromkeys(("fill_", "zero_", "normal_", "uniform_"), _filled),
    **dict.fromkeys(families.REDUCTIONS, _reduction),
    **dict.fromkeys(families.ALONG_DIM, _along_dim),
    **dict.fromkeys(families.ORDERINGS, _ordering),
    **dict.fromkeys(families.RESHAPES, _reshape),
    **dict.fromkeys(families.PRODUCTS, _product),
    **dict.fromkeys(families.JOINS, _join),
    **dict.fromkeys(families.OTHERS, _other),
    **dict.fromkeys(("dim", "ndimension", "nelement", "numel", "size"), _query),
    **dict.fromkeys(("numpy", "tolist"), _export),
    **dict.fromkeys(("nn.Parameter", "nn.parameter.Parameter", "autograd.Variable"), _wrapped),
    "item": _item,
}
