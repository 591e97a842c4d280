"""Tables of torch's API that more than one analysis needs."""

# Factories whose positional arguments, or first argument, are the size.
SIZED_FACTORIES = frozenset({"zeros", "ones", "empty", "full"})
RANDOM_FACTORIES = frozenset({"rand", "randn", "randint", "randperm", "normal"})
LIKE_FACTORIES = frozenset(
    f"{name}_like" for name in (*SIZED_FACTORIES, "rand", "randn", "randint")
)
NEW_FACTORIES = frozenset(f"new_{name}" for name in (*SIZED_FACTORIES, "tensor"))

# Methods that cast, and the dtype that they give.
CASTS = {
    "bfloat16": "bfloat16",
    "bool": "bool",
    "byte": "uint8",
    "char": "int8",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
}

# Methods that tensors have and numpy arrays, lists and dicts lack. `size` counts only when called.
TENSOR_ONLY_METHODS = frozenset(
    {*CASTS, *NEW_FACTORIES}
    | set(
        """
        abs addmm amax amin backward bmm chunk clamp clone contiguous cos cpu cuda detach dim eq exp
        expand expand_as flip gather ge gt index_select le log log_softmax lt masked_fill
        masked_select matmul mm narrow ne ndimension new norm numel numpy permute pow relu
        repeat_interleave requires_grad_ scatter sigmoid sin size softmax sqrt t tanh topk type_as
        unbind unfold unsqueeze view_as
        """.split()
    )
)
