"""torch's pure operators by family. A name stands for the function and for the method.

Nothing here draws random numbers, writes to an argument or runs code of the user's.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Elementwise, with one tensor operand. The first group keeps its dtype.
UNARY_SAME = _names(
    "abs absolute ceil floor invert nan_to_num neg negative pos relu relu6 round sgn sign trunc"
)
UNARY_FLOATING = _names(
    """
    acos acosh arccos arcsin arctan asin asinh atan atanh celu cos cosh deg2rad digamma elu erf erfc
    erfinv exp exp2 expm1 frac gelu hardsigmoid hardswish hardtanh leaky_relu lgamma log log10 log1p
    log2 logit logsigmoid mish rad2deg reciprocal rsqrt selu sigmoid silu sin sinc sinh softplus
    softsign sqrt tan tanh tanhshrink
    """
)
UNARY_BOOL = _names("isfinite isinf isnan isneginf isposinf logical_not")
UNARY = UNARY_SAME | UNARY_FLOATING | UNARY_BOOL | {"square"}

# Elementwise, with operands that broadcast against each other.
COMPARISONS = _names("eq ge gt le lt ne logical_and logical_or logical_xor")
BINARY_FLOATING = _names("atan2 div hypot lerp logaddexp true_divide xlogy")
BINARY_SAME = _names(
    """
    add bitwise_and bitwise_or bitwise_xor clamp clamp_max clamp_min clip floor_divide fmax fmin
    fmod maximum minimum mul pow remainder sub where
    """
)
BROADCASTING = COMPARISONS | BINARY_FLOATING | BINARY_SAME | {"masked_fill"}

# Operators that take `dim`, with its position (the tensor is at 0) and that of `keepdim`.
REDUCTIONS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(
        _names("all amax amin any argmax argmin logsumexp max mean min nanmean nansum prod sum"),
        (1, 2),
    ),
    "count_nonzero": (1, None),
    "norm": (2, 3),
    "linalg.norm": (2, 3),
    "linalg.vector_norm": (2, 3),
    "std": (1, 3),
    "var": (1, 3),
}
# These keep the shape. The second number is the default of `dim`.
ALONG_DIM: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(_names("cumprod cumsum flip log_softmax logcumsumexp softmax"), (1, None)),
    "argsort": (1, -1),
    "normalize": (2, 1),
    "roll": (2, None),
}

COPIES = _names("clone contiguous detach")
MOVES = _names("cpu cuda to type_as")
RESHAPES = _names(
    """
    expand expand_as flatten movedim permute repeat reshape reshape_as squeeze t transpose unsqueeze
    view view_as
    """
)
# The rank that each operand must have, where the operator fixes it.
PRODUCTS: dict[str, tuple[int, int] | None] = {
    "bmm": (3, 3),
    "dot": (1, 1),
    "ger": (1, 1),
    "matmul": None,
    "mm": (2, 2),
    "mv": (2, 1),
    "outer": (1, 1),
}
JOINS = _names("cat concat concatenate stack")

# Others that give one new tensor of a shape that does not depend on the values.
OTHERS = _names(
    """
    adaptive_avg_pool1d adaptive_avg_pool2d avg_pool1d avg_pool2d binary_cross_entropy_with_logits
    conv1d conv2d conv3d cosine_similarity cross cross_entropy det diag diag_embed diff einsum
    gather index_select interpolate inverse kl_div l1_loss layer_norm linalg.cross linalg.det
    linalg.inv linalg.solve linear max_pool2d mse_loss nll_loss pad pairwise_distance
    repeat_interleave smooth_l1_loss tile trace tril triu
    """
)
# These give values and indices.
ORDERINGS = _names("cummax cummin sort topk")

# Layers that treat every leading dimension as a batch, keep no state and draw no random numbers.
POINTWISE_LAYERS = _names(
    """
    CELU ELU GELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish ReLU ReLU6 SELU SiLU
    Sigmoid Softplus Softsign Tanh
    """
)
LAST_DIM_LAYERS = _names("LayerNorm Linear")
# Stateless too, but they read meaning into the rank of their input.
RANKED_LAYERS = _names(
    """
    AdaptiveAvgPool1d AdaptiveAvgPool2d AvgPool1d AvgPool2d Conv1d Conv2d Conv3d Embedding Flatten
    GroupNorm LogSoftmax MaxPool2d Softmax
    """
)


def operator_name(dotted: str) -> str | None:
    """`softmax` for `torch.nn.functional.softmax`, and `linalg.norm` for `torch.linalg.norm`."""
    for prefix in ("torch.nn.functional.", "torch.special.", "torch."):
        if dotted.startswith(prefix):
            return dotted.removeprefix(prefix)
    return None
