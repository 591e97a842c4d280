"""The parameters of torch's own layers, by the name of the class."""

from __future__ import annotations

import ast
import re

from rewriter.analysis.devices.operators import LAYER_WEIGHTS

_FIRST_PARAMETER = {names: f".{weight}" for names, weight in LAYER_WEIGHTS.items()} | {
    r"BatchNorm\dd|SyncBatchNorm|GroupNorm|LayerNorm|RMSNorm": ".weight",
    r"MultiheadAttention": ".in_proj_weight",
    r"Transformer(En|De)coderLayer": ".self_attn.in_proj_weight",
    r"Parameter": "",
}
_WEIGHTLESS = (
    r".*(Pool|Pad|Dropout|Upsampl|[Ss]huffle|[Ff]latten|Soft|Hard|Sigmoid|Tanh).*|Identity"
    r"|(Leaky|R)?ReLU6?|[CSG]?ELU|SiLU|GLU|Mish|Threshold|Fold|Unfold|CosineSimilarity"
)
# Options that can take the first parameter away: the position of the first, and their names.
_OPTIONS = {
    r"LayerNorm|RMSNorm": (2, {"elementwise_affine"}),
    r".*Norm.*": (3, {"affine"}),
    r"MultiheadAttention": (6, {"kdim", "vdim"}),
}


def layer_name(dotted: object) -> str:
    """`Linear` for `torch.nn.Linear`, and empty for anything outside `torch.nn`."""
    if not isinstance(dotted, str) or not dotted.startswith("torch.nn."):
        return ""
    return dotted.removesuffix(".from_pretrained").rpartition(".")[2]


def is_weightless(name: str) -> bool:
    """Whether the layer has neither parameters nor buffers."""
    return re.fullmatch(_WEIGHTLESS, name) is not None


def first_parameter(name: str, call: ast.Call | None) -> str | None:
    """The path to it, if the layer surely has it. `call` is None where the options are unknown."""
    for names, (position, keywords) in _OPTIONS.items():
        if re.fullmatch(names, name):
            if call is None or len(call.args) > position:
                return None
            if any(keyword.arg in (*keywords, None) for keyword in call.keywords):
                return None
    found = (path for names, path in _FIRST_PARAMETER.items() if re.fullmatch(names, name))
    return next(found, None)
