"""Which of torch's layers may be given a whole batch, and how to build one like each."""

from __future__ import annotations

from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import NOT_CONSTANT, Fact, Kind, Layer

_STATELESS = families.POINTWISE_LAYERS | families.LAST_DIM_LAYERS | families.RANKED_LAYERS
# With these, a call writes to its input or to the weights, or gives a sparse gradient.
_RULED_OUT = {"max_norm", "sparse", "scale_grad_by_freq", "return_indices"}


def stand_in(layer: Layer, owns_input: bool = False) -> str | None:
    """An expression that builds a layer of the same class. None unless the layer is pure.

    `owns_input` says that nothing else sees the input, so the layer may overwrite it.
    """
    if layer.name == "Sequential":
        parts, owned = [], owns_input
        for part in layer.arguments:
            parts.append(part.layer and stand_in(part.layer, owned))
            owned = bool(part.layer and part.layer.name.startswith(("Linear", "Conv")))
        return f"torch.nn.Sequential({', '.join(map(str, parts))})" if all(parts) else None
    keywords = dict(layer.keywords)
    if layer.name not in _STATELESS | {"Identity"} or keywords.keys() & _RULED_OUT:
        return None
    if layer.name in families.POINTWISE_LAYERS:
        flags = [keywords.get("inplace"), *(a for a in layer.arguments if a.kind & Kind.BOOL)]
        overwrites = any(flag and flag.constant is not False for flag in flags)
        return None if overwrites and not owns_input else f"torch.nn.{layer.name}()"
    arguments = [_text(argument) for argument in layer.arguments]
    if None in arguments or (layer.name == "Embedding" and len(arguments) > 3):
        return None
    named = [f"{name}={text}" for name, fact in keywords.items() if (text := _text(fact))]
    named = [text for text in named if not text.startswith(("device=", "dtype="))]
    return f"torch.nn.{layer.name}({', '.join(map(str, arguments + named))})"


def _text(fact: Fact) -> str | None:
    if fact.constant is not NOT_CONSTANT:
        return repr(fact.constant)
    if fact.items is not None:
        parts = [_text(item) for item in fact.items]
        return None if None in parts else "(" + "".join(f"{part}, " for part in parts) + ")"
    return str(fact.value) if fact.value and fact.kind & Kind.INT else None


def takes_any_batch(layer: Layer) -> bool:
    """Whether more leading dims on the input just become leading dims of the output."""
    if layer.name == "Sequential":
        return all(part.layer and takes_any_batch(part.layer) for part in layer.arguments)
    return layer.name in {
        "Embedding",
        "Identity",
        *families.POINTWISE_LAYERS,
        *families.LAST_DIM_LAYERS,
    }


def reads_last_dim_only(layer: Layer) -> bool:
    if layer.name == "Sequential":
        return all(part.layer and reads_last_dim_only(part.layer) for part in layer.arguments)
    return layer.name in {"Identity", "Linear", *families.POINTWISE_LAYERS}


def first_layer(layer: Layer) -> Layer:
    inner = layer.arguments[0].layer if layer.name == "Sequential" and layer.arguments else None
    return first_layer(inner) if inner else layer


def keeps_samples_apart(layer: Layer) -> bool:
    """Whether it keeps the rank, and treats dim 0 as a batch."""
    if layer.name == "Sequential":
        return all(part.layer and keeps_samples_apart(part.layer) for part in layer.arguments)
    return reads_last_dim_only(layer) or any(
        word in layer.name for word in ("Conv", "Pool", "GroupNorm")
    )
