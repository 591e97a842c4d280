"""What torch's factories give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rewriter.analysis import torch_api
from rewriter.analysis.facts import shapes
from rewriter.analysis.facts.call import Call
from rewriter.analysis.facts.fact import Fact, Kind, Shape, Symbols

NAMES = {
    *torch_api.SIZED_FACTORIES,
    *torch_api.LIKE_FACTORIES,
    *torch_api.NEW_FACTORIES,
    *torch_api.RANDOM_FACTORIES - {"normal"},
    *("arange", "eye", "linspace", "tensor"),
}


def made(call: Call) -> Fact:
    name = call.name.removeprefix("new_").removesuffix("_like")
    like = Fact(Kind.TENSOR, dtype="default", device="default")
    arguments = list(call.arguments)
    if name != call.name and arguments:
        like = arguments.pop(0)
    if call.name.endswith("_like"):
        keeps_order = "memory_format" not in call.keywords
        return replace(call.tensor(like.shape, like), contiguous=like.contiguous and keeps_order)
    tensor = call.tensor(_factory_shape(name, arguments, call), like, _own_dtype(call))
    plain = call.keywords.keys() <= {"dtype", "device", "size", "fill_value", "steps"}
    return replace(tensor, contiguous=plain and name != "tensor", fresh=plain)


def _own_dtype(call: Call) -> str | None:
    """The dtype of a factory that gives neither the default nor that of another tensor."""
    if call.name in ("randint", "randperm"):
        return "int64"
    if call.name == "full":
        return _dtype_of_numbers(call.arguments[1:2], call.symbols)
    if call.name in ("arange", "tensor"):
        return _dtype_of_numbers(call.arguments, call.symbols)
    return None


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
    sizes = arguments
    if "size" in call.keywords:
        sizes = [call.keywords["size"]]
    elif name == "full":
        sizes = arguments[:1]
    elif name == "randint":  # The shape comes last, after one bound or two.
        sizes = arguments[1:][-1:]
    return shapes.shape_from(sizes, symbols) if sizes else None


def _nested_shape(data: Fact) -> Shape | None:
    if data.is_number or data.within(Kind.SHAPED):
        return data.shape
    inner = _nested_shape(data.items[0]) if data.items else None
    return Shape((data.shape.dims[0], *inner.dims)) if inner and not inner.rest else None


def from_data(call: Call) -> Fact:
    data = call.arguments[0]
    tensor = call.tensor(_nested_shape(data), call.symbols.unknown())
    device = "cpu" if call.name == "from_numpy" else tensor.device
    return replace(tensor, fresh=False, device=device)
