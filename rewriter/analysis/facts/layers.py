"""Facts of the modules of `torch.nn`: of making one, and of calling one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rewriter.analysis.facts import builtin, families
from rewriter.analysis.facts.fact import Fact, Kind, Layer, Shape, Symbols

_STATELESS = families.POINTWISE_LAYERS | families.LAST_DIM_LAYERS | families.RANKED_LAYERS


def constructed(
    name: str, arguments: Sequence[Fact], keywords: Mapping[str, Fact], symbols: Symbols
) -> Fact | None:
    """What constructing `torch.<name>` gives, for a class of `torch.nn`."""
    package, _, name = name.rpartition(".")
    if package != "nn":
        return None
    if name in ("ModuleList", "ParameterList"):
        from_list = arguments and arguments[0].kind == Kind.LIST
        item = builtin.unpacked(arguments[0], None, symbols) if from_list else None
        return replace(symbols.unknown(Kind.LIST), item=item)
    return Fact(Kind.LAYER, layer=Layer(name, tuple(arguments), tuple(keywords.items())))


def takes_tensors(layer: Layer | None) -> bool:
    """Whether a call of a layer shows that its argument is a tensor."""
    if layer and layer.name == "Sequential":
        return bool(layer.arguments) and takes_tensors(layer.arguments[0].layer)
    return layer is not None and layer.name in _STATELESS


def output(layer: Layer, source: Fact, symbols: Symbols) -> Fact | None:
    """What one of torch's layers gives, where that is known."""
    name, shape = layer.name, source.shape
    if name == "Identity":
        return source
    if name == "Sequential":
        return _in_sequence(layer.arguments, source, symbols)
    made = Fact(Kind.TENSOR, shape, symbols.new("f"), source.device, squeezed=source.squeezed)
    if name in families.POINTWISE_LAYERS:  # Only the ReLUs take integers too.
        return replace(made, dtype=source.dtype) if "ReLU" in name else made
    if name in families.LAST_DIM_LAYERS:
        shape = _with_new_last_size(shape, symbols)
        return replace(made, shape=shape, fresh=True, contiguous=name == "Linear")
    if name in families.RANKED_LAYERS or "Norm" in name or "Dropout" in name:
        return replace(made, shape=symbols.shape(_rank_after(name, shape.rank)), squeezed=False)
    return None


def _in_sequence(parts: Sequence[Fact], source: Fact, symbols: Symbols) -> Fact | None:
    for part in parts:
        result = output(part.layer, source, symbols) if part.layer else None
        if result is None:
            return None
        source = result
    return source


def _with_new_last_size(shape: Shape, symbols: Symbols) -> Shape:
    if shape.rank:
        return Shape((*shape.dims[:-1], symbols.size()))
    return symbols.shape(least=max(len(shape.dims), 1))


def _rank_after(name: str, rank: int | None) -> int | None:
    if rank is None or name == "Flatten":
        return None
    return rank + 1 if name == "Embedding" else rank
