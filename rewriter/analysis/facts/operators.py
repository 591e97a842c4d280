"""What torch's operators and Python's arithmetic give, from what is known of their operands."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families, shapes
from rewriter.analysis.facts.fact import Fact, Kind, Layer, Shape, Symbols
from rewriter.analysis.facts.sizes import Size, combine, product

# Python's operators: torch's name for each, and its symbol.
OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.Div: ("div", "/"),
    ast.FloorDiv: ("floor_divide", "//"),
    ast.Mod: ("remainder", "%"),
    ast.Pow: ("pow", "**"),
    ast.MatMult: ("matmul", "@"),
    ast.BitAnd: ("bitwise_and", "&"),
    ast.BitOr: ("bitwise_or", "|"),
    ast.BitXor: ("bitwise_xor", "^"),
    ast.Eq: ("eq", "=="),
    ast.NotEq: ("ne", "!="),
    ast.Lt: ("lt", "<"),
    ast.LtE: ("le", "<="),
    ast.Gt: ("gt", ">"),
    ast.GtE: ("ge", ">="),
    ast.USub: ("neg", "-"),
    ast.Invert: ("invert", "~"),
}
INTEGER_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//", "remainder": "%"}
_DTYPE_ALIASES = torch_api.CASTS.keys() - {"byte", "char"}
_DTYPES = {*torch_api.CASTS.values(), "complex64", "complex128", "cfloat", "cdouble"}


@dataclass(frozen=True)
class Call:
    """A function's arguments, or a method's with the receiver first."""

    name: str
    arguments: Sequence[Fact]
    keywords: Mapping[str, Fact]
    symbols: Symbols

    def get(self, position: int | None, *names: str) -> Fact | None:
        found = [self.keywords[name] for name in names if name in self.keywords]
        if position is not None:
            found += self.arguments[position : position + 1]
        return found[0] if found and found[0].constant is not None else None

    def tensor(self, shape: Shape | None, like: Fact, dtype: str | None = None) -> Fact:
        """A new tensor, with the dtype and device of `like` unless keywords say otherwise."""
        dtype, device = dtype or like.dtype, like.device
        if given := self.get(None, "dtype"):
            dtype = given.dtype if given.kind == Kind.DTYPE else self.symbols.new("d", given.dtype)
        if given := self.get(None, "device"):
            device = _device(given, self.symbols)
        return Fact(Kind.TENSOR, shape or self.symbols.shape(), dtype, device, fresh=True)


def dtype_named(dotted: str) -> Fact | None:
    name = dotted.removeprefix("torch.")
    name = torch_api.CASTS[name] if name in _DTYPE_ALIASES else name
    return Fact(Kind.DTYPE, dtype=name) if dotted.startswith("torch.") and name in _DTYPES else None


def _device(fact: Fact, symbols: Symbols) -> str:
    if fact.constant == "cpu":
        return "cpu"
    return fact.device or symbols.new("v")


def attribute(base: Fact, name: str, symbols: Symbols) -> Fact | None:
    """`base.name`, where that is one of a tensor's or array's own attributes."""
    if name in ("values", "indices") and base.items and base.items[0].is_tensor:
        return base.items[name == "indices"] if len(base.items) == 2 else None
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


def arithmetic(name: str, operands: Sequence[Fact], symbols: Symbols) -> Fact:
    """The result of one of Python's operators."""
    if all(operand.is_number for operand in operands):
        return _number(name, operands, symbols)
    if any(operand.is_tensor for operand in operands):
        # A tensor times a list repeats the list, but no tensor code does that.
        return apply(Call(name, operands, {}, symbols)) or symbols.unknown(Kind.TENSOR)
    if name == "add" and all(operand.items is not None for operand in operands):
        return Fact.sequence([item for operand in operands for item in operand.items or ()])
    if any(operand.kind == Kind.LIST for operand in operands) and name in ("add", "mul"):
        return symbols.unknown(Kind.LIST | Kind.ARRAY)
    numeric = all(operand.numeric or operand.is_number for operand in operands)
    # The value holds only if the result turns out to be an int, and then the operands were too.
    value = _integer_value(name, operands) or Size.of(symbols.new("n"))
    result = replace(symbols.unknown(), value=value, numeric=numeric)
    return replace(result, dtype=symbols.new("f")) if _floats(name, operands) else result


def _floats(name: str, operands: Sequence[Fact]) -> bool:
    floating = name == "div" or any(operand.is_floating for operand in operands)
    return floating and name not in families.COMPARISONS


def _integer_value(name: str, operands: Sequence[Fact]) -> Size | None:
    values = [operand.value for operand in operands if operand.value]
    if len(values) != len(operands):
        return None
    if name == "neg":
        return -values[0]
    if name == "pow" and values[1].constant == 2:
        return values[0] * values[0]
    return combine(INTEGER_OPERATORS[name], values) if name in INTEGER_OPERATORS else None


def _number(name: str, operands: Sequence[Fact], symbols: Symbols) -> Fact:
    if name in families.COMPARISONS:
        return Fact(Kind.BOOL)
    if name == "neg" and operands[0].kind == Kind.FLOAT and isinstance(operands[0].constant, float):
        return Fact.literal(-operands[0].constant)
    if _floats(name, operands):
        return Fact(Kind.FLOAT)
    if name.startswith("bitwise") and all(operand.kind == Kind.BOOL for operand in operands):
        return Fact(Kind.BOOL)
    whole = all(operand.within(Kind.INT | Kind.BOOL) for operand in operands)
    if name == "pow":  # A negative power is a float, and a large one fits no tensor of ints.
        whole = whole and operands[1].constant in range(4)
    value = _integer_value(name, operands) or Size.of(symbols.new("n"))
    return Fact.integer(value) if whole else Fact(Kind.INT | Kind.FLOAT, value=value)


def apply(call: Call) -> Fact | None:
    """The result of a torch function or tensor method. None where it is not in the tables."""
    rule = _RULES.get(call.name)
    if call.name in ("max", "min") and (other := call.get(1, "other")) and other.is_tensor:
        rule = _broadcasting
    usable = call.arguments or rule is _factory
    return rule(call) if rule and usable and "out" not in call.keywords else None


def _view(base: Fact, shape: Shape | None, symbols: Symbols) -> Fact:
    return Fact(base.kind, shape or symbols.shape(), base.dtype, base.device, fresh=base.fresh)


def _floating(fact: Fact, symbols: Symbols) -> str:
    if fact.is_floating:
        return fact.dtype
    return (
        "default"
        if fact.dtype.startswith(("int", "uint", "bool"))
        else symbols.new("f", fact.dtype)
    )


def _factory(call: Call) -> Fact:
    symbols, name = call.symbols, call.name.removeprefix("new_").removesuffix("_like")
    like = Fact(Kind.TENSOR, dtype="default", device="default")
    arguments = list(call.arguments)
    if name != call.name and arguments:
        like = arguments.pop(0)
    if call.name.endswith("_like"):
        keeps_order = "memory_format" not in call.keywords
        return replace(call.tensor(like.shape, like), contiguous=like.contiguous and keeps_order)
    dtype = None
    if name in ("full", "arange", "tensor") and name == call.name:
        sources = arguments[1:2] if name == "full" else arguments
        dtype = _dtype_of_numbers(sources, symbols)
    dtype = "int64" if name in ("randint", "randperm") else dtype
    made = call.tensor(_factory_shape(name, arguments, call), like, dtype)
    plain = call.keywords.keys() <= {"dtype", "device", "size", "fill_value", "steps"}
    return replace(made, contiguous=plain and name != "tensor", fresh=plain)


def _dtype_of_numbers(sources: Sequence[Fact], symbols: Symbols) -> str:
    while any(source.items for source in sources):
        sources = [item for source in sources for item in source.items or [source]]
    if sources and all(source.kind == Kind.INT for source in sources):
        return "int64"
    if all(source.is_number for source in sources) and any(s.is_floating for s in sources):
        return "default"
    return symbols.new("d")


def _factory_shape(name: str, arguments: Sequence[Fact], call: Call) -> Shape | None:
    symbols = call.symbols
    if name in ("arange", "randperm", "linspace"):
        size = arguments[0].value if len(arguments) == 1 and arguments[0].kind == Kind.INT else None
        return Shape((size or symbols.size(),))
    if name == "eye":
        return shapes.shape_from([arguments[0], arguments[-1]], symbols) if arguments else None
    if name == "tensor":
        return _nested_shape(arguments[0]) if arguments else None
    sizes = {"full": arguments[:1], "randint": arguments[1:][-1:]}.get(name, arguments)
    sizes = [call.keywords["size"]] if "size" in call.keywords else sizes
    return shapes.shape_from(sizes, symbols) if sizes else None


def _nested_shape(data: Fact) -> Shape | None:
    if data.is_number or data.within(Kind.SHAPED):
        return data.shape
    inner = _nested_shape(data.items[0]) if data.items else None
    return Shape((data.shape.dims[0], *inner.dims)) if inner and not inner.rest else None


def _from_data(call: Call) -> Fact:
    data = call.arguments[0]
    made = call.tensor(_nested_shape(data), call.symbols.unknown())
    return replace(made, fresh=False, device="cpu" if call.name == "from_numpy" else made.device)


def _unary(call: Call) -> Fact:
    source = call.arguments[0]
    dtype = "bool" if call.name in families.UNARY_BOOL else source.dtype
    if call.name in families.UNARY_FLOATING:
        dtype = _floating(source, call.symbols)
    elif call.name in ("square", "abs") and not source.is_floating and dtype != "int64":
        dtype = call.symbols.new("d", (call.name, dtype))  # Of bools and complex numbers.
    made = call.tensor(source.shape, source, dtype)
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
    leads = [t for t in tensors if t.is_tensor and t.shape.dims] or tensors
    device = leads[0].device
    if not (leads[0].is_tensor and leads[0].shape.dims) and len({t.device for t in leads}) > 1:
        device = symbols.new("v", frozenset(t.device for t in leads))
    if call.name in families.COMPARISONS:
        dtype = "bool"
    elif call.name == "masked_fill":
        dtype = operands[0].dtype
    else:
        values = [o for o in operands if o.dtype != "bool"] if call.name == "where" else operands
        floats = call.name in families.BINARY_FLOATING and "rounding_mode" not in call.keywords
        dtype = _promoted(values or operands, floats, symbols)
    alone = len(tensors) == 1
    contiguous = all(t.contiguous for t in tensors) and all(t.shape == shape for t in tensors)
    return Fact(
        Kind.TENSOR,
        shape,
        dtype,
        device,
        fresh=True,
        contiguous=contiguous,
        squeezed=alone and tensors[0].squeezed,
    )


def _promoted(operands: Sequence[Fact], floats: bool, symbols: Symbols) -> str:
    tensors = [operand for operand in operands if not operand.is_number]
    numbers = [operand for operand in operands if operand.is_number]
    floats = floats or any(operand.is_floating for operand in operands)
    wide = [t for t in tensors if t.is_tensor and t.shape.dims and t.is_floating]
    if wide:  # It outranks operands with no dimensions, and integers.
        tensors = [t for t in tensors if t.shape.rank != 0 and t.dtype not in ("bool", "int64")]
    if len({tensor.dtype for tensor in tensors}) == 1 and all(t.is_tensor for t in tensors):
        first = tensors[0]
        if floats:
            return _floating(first, symbols)
        if not numbers or (first.dtype == "int64" and all(n.kind == Kind.INT for n in numbers)):
            return first.dtype
    return symbols.new("f" if floats else "d")


def _cast(call: Call) -> Fact:
    source, symbols, name = call.arguments[0], call.symbols, call.name
    dtype, device = torch_api.CASTS.get(name, source.dtype), source.device
    if name in ("cpu", "cuda"):
        device = "cpu" if name == "cpu" else symbols.new("v")
    elif name in ("to", "type_as", "type"):
        for target in (*call.arguments[1:], *filter(None, [call.get(None, "dtype")])):
            if target.kind & (Kind.DTYPE | Kind.TENSOR):
                known = target.within(Kind.DTYPE) or target.is_tensor
                dtype = target.dtype if known else symbols.new("d")
            if target.kind != Kind.DTYPE:
                device = _device(target, symbols)
        if target_device := call.get(None, "device"):
            device = _device(target_device, symbols)
    contiguous = name == "contiguous" or (
        source.contiguous and "memory_format" not in call.keywords
    )
    fresh = source.fresh or name == "clone"
    made = Fact(Kind.TENSOR, source.shape, dtype, device, squeezed=source.squeezed)
    return replace(made, fresh=fresh, contiguous=contiguous)


def _filled(call: Call) -> Fact:
    return call.arguments[0]


def reduction_dims(call: Call) -> tuple[bool, list[int] | None]:
    """Whether a reduction's dims are known, and which they are. None means all."""
    dim = call.get(families.REDUCTIONS[call.name][0], "dim", "axis")
    if dim is None or (dim.kind == Kind.BOOL and call.name in ("std", "var")):
        return True, None
    dims = shapes.constants(shapes.listed([dim]))
    return bool(dims), dims


def _reduction(call: Call) -> Fact | None:
    source, symbols, name = call.arguments[0], call.symbols, call.name
    known, dims = reduction_dims(call)
    if not known and name in ("max", "min"):
        return None
    keep = call.get(families.REDUCTIONS[name][1], "keepdim", "keepdims") or Fact.literal(False)
    shape = None
    if known and isinstance(keep.constant, bool):
        shape = shapes.reduced(source.shape, dims, keep.constant)
    dtype = source.dtype
    if name in ("argmax", "argmin", "count_nonzero"):
        dtype = "int64"
    elif name in ("any", "all"):
        dtype = "bool" if dtype == "bool" else symbols.new("d")
    elif name in ("sum", "nansum", "prod"):
        if not source.is_floating:
            dtype = "int64" if dtype in ("bool", "int64") else symbols.new("d", ("sum", dtype))
    elif name not in ("max", "min", "amax", "amin"):
        dtype = _floating(source, symbols)
    made = call.tensor(shape, source, dtype)
    if name in ("max", "min") and dims:
        return Fact.sequence([made, replace(made, dtype="int64")])
    return made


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
    values = call.tensor(shape, source)
    return Fact.sequence([values, replace(values, dtype="int64")])


def _reshape(call: Call) -> Fact:
    source, name = call.arguments[0], call.name
    arguments = [*call.arguments[1:], *call.keywords.values()]
    in_order = list(call.keywords) in ([], ["dim"], ["start_dim"], ["start_dim", "end_dim"])
    shape = shapes.reshaped(name, source.shape, arguments, call.symbols) if in_order else None
    if name == "view" and len(arguments) == 1 and Kind.DTYPE in arguments[0].kind:
        return call.symbols.unknown(source.kind)
    keeps_order = name.startswith(("view", "reshape", "flatten", "squeeze", "unsqueeze"))
    return replace(
        _view(source, shape, call.symbols),
        fresh=name == "repeat" or (source.fresh and not name.startswith("expand")),
        contiguous=name == "repeat" or (source.contiguous and keeps_order),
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
    dtype = call.symbols.new("f" if left.is_floating or right.is_floating else "d")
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
    dtype = first.dtype if same else symbols.new("f" if first.is_floating else "d")
    return call.tensor(shape, first, dtype)


def _other(call: Call) -> Fact:
    source, name, symbols = call.arguments[0], call.name, call.symbols
    if name in ("tril", "triu"):
        return call.tensor(source.shape, source)
    if name == "einsum":
        _, arrow, kept = str(source.constant).replace(" ", "").partition("->")
        rank = len(kept) if arrow and "." not in kept else None
        return replace(symbols.unknown(Kind.TENSOR), shape=symbols.shape(rank))
    keeps_rank = (
        name.startswith(("conv", "pad", "gather", "index_select", "interp")) or "pool" in name
    )
    shape = symbols.shape(source.shape.rank, len(source.shape.dims)) if keeps_rank else None
    if name == "pad" and shape and (widths := call.get(1, "pad")) and widths.items:
        shape = _padded(source.shape, widths.items) or shape
    keeps_dtype = name in ("pad", "gather", "index_select", "diag", "tile", "repeat_interleave")
    floats = source.is_floating or name.endswith(("_loss", "_similarity", "_entropy", "_distance"))
    dtype = source.dtype if keeps_dtype else symbols.new("f" if floats else "d")
    return replace(call.tensor(shape, source, dtype), fresh=name != "diff")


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
    size = shape.size(dim.constant) if type(dim.constant) is int else None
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


def layer_output(layer: Layer, source: Fact, symbols: Symbols) -> Fact | None:
    """What one of torch's stateless layers gives."""
    made = Fact(
        Kind.TENSOR, source.shape, symbols.new("f"), source.device, squeezed=source.squeezed
    )
    if layer.name == "Identity":
        return source
    if layer.name == "Sequential":
        result: Fact | None = source
        for part in layer.arguments:
            result = layer_output(part.layer, result, symbols) if result and part.layer else None
        return result
    if layer.name in families.POINTWISE_LAYERS:
        return replace(made, dtype=source.dtype if "ReLU" in layer.name else made.dtype)
    if layer.name in families.LAST_DIM_LAYERS:
        shape = symbols.shape(least=max(len(source.shape.dims), 1))
        if source.shape.rank:
            shape = Shape((*source.shape.dims[:-1], symbols.size()))
        return replace(made, shape=shape, fresh=True, contiguous=layer.name == "Linear")
    if layer.name in families.RANKED_LAYERS or "Norm" in layer.name or "Dropout" in layer.name:
        rank = source.shape.rank
        if layer.name in ("Embedding", "Flatten"):
            rank = rank + 1 if rank is not None and layer.name == "Embedding" else None
        return replace(made, shape=symbols.shape(rank), squeezed=False)
    return None


_FACTORIES = {
    *torch_api.SIZED_FACTORIES,
    *torch_api.LIKE_FACTORIES,
    *torch_api.NEW_FACTORIES,
    *torch_api.RANDOM_FACTORIES - {"normal"},
    *("arange", "eye", "linspace", "tensor"),
}
_RULES: dict[str, Callable[[Call], Fact | None]] = {
    **dict.fromkeys(_FACTORIES, _factory),
    **dict.fromkeys(("as_tensor", "from_numpy"), _from_data),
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
