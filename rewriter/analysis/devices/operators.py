"""How torch's functions, methods and layers treat devices."""

import re

from rewriter.analysis.torch_api import (
    CASTS,
    LIKE_FACTORIES,
    NEW_FACTORIES,
    RANDOM_FACTORIES,
    SIZED_FACTORIES,
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Factories that compute the same values on any device, and need no data from the host.
COMPUTED_FACTORIES = SIZED_FACTORIES | _names(
    """
    arange bartlett_window blackman_window eye fft.fftfreq fft.rfftfreq hamming_window hann_window
    kaiser_window linspace logspace range scalar_tensor tril_indices triu_indices
    """
)
DATA_FACTORIES = _names("as_tensor asarray tensor")
HOST_FACTORIES = _names("from_numpy nn.Transformer.generate_square_subsequent_mask")
FACTORIES = COMPUTED_FACTORIES | DATA_FACTORIES | HOST_FACTORIES | RANDOM_FACTORIES
# With one of these, a factory's device is decided elsewhere. None stands for `**options`.
PLACING_KEYWORDS = frozenset({None, "names", "out", "pin_memory"})
INTEGER_TYPES = _names("bool byte char int int8 int16 int32 int64 long short uint8")
# The legacy tensor types, and the method that casts to each.
LEGACY_TYPES = {"Tensor": "float"} | {
    f"{name.title()}Tensor": name for name in CASTS if name != "bfloat16"
}
# Their result is on the device of the first operand, wherever the others are.
FOLLOW_FIRST = (
    LIKE_FACTORIES
    | NEW_FACTORIES
    | _names(
        """
        broadcast_to chunk copy_ expand expand_as fill_ narrow new one_hot pad permute repeat
        reshape reshape_as resize_ resize_as_ roll select split tensor_split tile unflatten view
        view_as interpolate topk rearrange reduce
        """
    )
)
ELEMENTWISE = frozenset(CASTS) | _names(
    """
    abs acos add addcdiv addcmul angle asin atan atan2 bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil clamp clamp_max clamp_min clip clone complex conj contiguous copysign cos cosh
    cumprod cumsum deg2rad detach div divide eq erf erfinv exp exp2 expm1 fill flip floor
    floor_divide fmod frac ge greater gt heaviside hypot isclose isfinite isinf isnan le lerp less
    lgamma log log10 log1p log2 log_softmax logaddexp logical_and logical_not logical_or logical_xor
    logit lt masked_fill maximum minimum mul multiply nan_to_num ne neg polar pow rad2deg reciprocal
    relu remainder requires_grad roll round rsqrt sigmoid sign sin sinc sinh softmax sqrt square sub
    subtract t tan tanh transpose tril triu true_divide trunc where xlogy zero
    """
)
# Without a `dim`, these give one number.
REDUCTIONS = _names(
    "all amax amin any argmax argmin count_nonzero logsumexp max mean median min nanmean nansum "
    "norm prod std sum var"
)
# Their operands must agree in dtype as well as in device.
ONE_DTYPE = _names(
    """
    addbmm addmm addmv baddbmm bilinear bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d dot grid_sample linear matmul mm mv tensordot
    """
)
# Even a 0-dim operand of these must be on the device of the others.
JOINS = _names("cat column_stack concat concatenate dstack hstack pad_sequence stack vstack")
NO_CPU_SCALAR = JOINS | _names("clamp clip")
RANDOM_DRAWS = _names(
    """
    bernoulli cauchy dropout exponential geometric gumbel_softmax log_normal multinomial normal
    poisson rand_like randint_like randn_like random rsample sample uniform
    """
)
ONE_TENSOR = (
    ELEMENTWISE
    | REDUCTIONS
    | ONE_DTYPE
    | JOINS
    | FOLLOW_FIRST
    | RANDOM_DRAWS - {"rsample", "sample"}
) | _names(
    """
    argsort argwhere as_strided bincount block_diag bucketize cartesian_prod cdist cholesky
    cholesky_solve coalesce cosine_similarity cross det diag diag_embed diagonal diff dist einsum
    fill_diagonal flatten fliplr flipud gather ger histc index_add index_copy index_fill index_put
    index_select inner inverse isin istft kron logdet masked_scatter masked_select moveaxis movedim
    nonzero outer pinverse quantile ravel repeat_interleave rot90 scatter scatter_add scatter_reduce
    searchsorted squeeze stft swapaxes take take_along_dim to_dense trace trapezoid trapz unfold
    unsqueeze view_as_complex view_as_real
    """
)
SEVERAL_TENSORS = _names(
    """
    aminmax broadcast_tensors cholesky_ex chunk cummax cummin eig eigh inv_ex kthvalue lstsq lu
    lu_factor meshgrid mode multi_head_attention_forward qr slogdet solve_ex sort split std_mean svd
    tensor_split topk unbind unique unique_consecutive var_mean
    """
)
DISTRIBUTION_METHODS = _names("cdf entropy icdf log_prob rsample sample")
# The positions, counting the receiver of a method, at which these take only a tensor.
TENSOR_POSITIONS = {
    **dict.fromkeys(_names("expand_as masked_fill masked_select mm bmm type_as view_as"), (1,)),
    **dict.fromkeys(_names("gather index_fill index_select scatter"), (2,)),
    **dict.fromkeys(_names("index_add index_copy scatter_add scatter_reduce"), (2, 3)),
}
COMPARISONS = _names("allclose equal")
# Every function of these computes on its operands' device.
_OPERATOR_PACKAGES = _names(
    "torch.fft torch.linalg torch.nn.functional torch.special torchvision.ops"
)
# Given a tensor, these need it on the CPU.
HOST_PACKAGES = (
    "PIL.",
    "cv2.",
    "librosa.",
    "matplotlib.",
    "numpy.",
    "pandas.",
    "scipy.",
    "sklearn.",
)
# Arguments that stay on the CPU, or may, while the others are on a GPU: by position and name.
HOST_ARGUMENTS = {
    "ctc_loss": ((1, "targets"), (2, "input_lengths"), (3, "target_lengths")),
    "CTCLoss": ((1, "targets"), (2, "input_lengths"), (3, "target_lengths")),
    "pack_padded_sequence": ((1, "lengths"),),
    "PackedSequence": ((1, "batch_sizes"),),
    "tensor_split": ((1, "tensor_indices_or_sections"),),
}

# Methods and attributes that give a Python value, on any device.
PLAIN_METHODS = _names(
    "dim element_size is_complex is_contiguous is_floating_point item ndimension nelement numel "
    "size stride tolist"
)
PLAIN_FUNCTIONS = _names("get_default_dtype numel promote_types result_type")
PLAIN_ATTRIBUTES = _names("dtype is_cuda is_sparse layout ndim requires_grad shape")
TENSOR_ATTRIBUTES = _names("H T data grad imag indices mH mT real values")
# What tensors and numpy arrays both have, and lists, dicts and numbers lack.
ARRAY_ATTRIBUTES = _names(
    """
    T all any argmax argmin argsort cumsum device dtype flatten max mean min ndim nonzero prod
    repeat reshape shape squeeze std sum to transpose var view
    """
)
# More methods that only a tensor is likely to have.
TELLING_METHODS = _names(
    "index_add_ masked_fill_ movedim scatter_ scatter_add_ squeeze_ to unflatten unsqueeze_"
)
# Elementwise methods that still make sense only for a tensor with dims.
NEED_DIMS = _names("cumprod cumsum flip log_softmax roll softmax t transpose tril triu")
# Functions of torch that take a Python number or list where others take a tensor.
TAKE_NUMBERS = _names("bucketize einsum isin normal pow remainder searchsorted xlogy")
TAKE_LISTS = JOINS | _names("block_diag meshgrid multi_dot")

# Built-in layers that always have this weight, by a pattern for the class name.
LAYER_WEIGHTS = {
    r"Linear|Bilinear|Conv(Transpose)?\dd|Embedding(Bag)?|PReLU": "weight",
    r"RNN|LSTM|GRU": "weight_ih_l0",
    r"(RNN|LSTM|GRU)Cell": "weight_ih",
    r"MultiheadAttention": "out_proj.weight",
}
# Built-in layers that hold tensors, beyond those.
STATEFUL_LAYERS = r"(Sync)?BatchNorm(\dd)?|LayerNorm|GroupNorm|RMSNorm|Transformer\w*|Lazy\w+"
TUPLE_LAYERS = r"RNN|LSTM|GRU|LSTMCell|MultiheadAttention|AdaptiveLogSoftmaxWithLoss"
LAYER_CONTAINERS = _names("ModuleDict ModuleList ParameterDict ParameterList")


def operator_name(dotted: str | None) -> str | None:
    """The bare name of a function that computes on the device of its operands."""
    package, _, name = (dotted or "").rpartition(".")
    if package in ("torch", "torch.nn.utils.rnn", "einops"):
        return name if name in ONE_TENSOR or name in SEVERAL_TENSORS | COMPARISONS else None
    return name if package in _OPERATOR_PACKAGES and name.islower() else None


def layer_weight(name: str) -> str | None:
    """The weight that a built-in layer always has."""
    return next(
        (weight for kind, weight in LAYER_WEIGHTS.items() if re.fullmatch(kind, name)), None
    )
