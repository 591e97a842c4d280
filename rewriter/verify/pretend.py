"""CUDA devices for a machine that has none.

Tensors stay on the CPU, and their storage carries the name of the device that they would be on.
So views, `.data` and parameters follow with no bookkeeping. The backward pass, TorchScript and
the legacy constructors bypass `__torch_function__`, and there is one random stream for all devices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
CURRENT = torch.device("cuda:0")
_LABEL = "_pretend_device"

# These neither combine tensors nor make one whose device is in question.
_UNCHECKED = frozenset(
    """device _parse_to __set__ __delete__ backward grad _has_compatible_shallow_copy_type
    is_same_size result_type is_set_to __repr__ __format__""".split()
)
# Their tensor arguments are read as numbers, and say nothing of where the result goes.
_FACTORIES = frozenset(
    """zeros ones empty full eye arange range linspace logspace rand randn randint randperm tensor
    scalar_tensor tril_indices triu_indices""".split()
)
# The result is where the first argument is, and the others may be anywhere.
_FOLLOW_FIRST = frozenset(
    """copy_ expand_as view_as reshape_as resize_as_ view reshape expand repeat tile narrow select
    split chunk unfold unflatten roll topk pad one_hot fill_ full_like new new_zeros new_ones
    new_empty new_full new_tensor tensor_split""".split()
)
# These have no kernel that takes a 0-dim operand from the host.
_NO_HOST_SCALARS = frozenset(
    """cat concat concatenate stack hstack vstack dstack column_stack gather index_select take
    embedding equal einsum clamp clamp_ clip clip_ index_add index_add_ scatter_add
    scatter_add_""".split()
)
_INDEXING = frozenset("__getitem__ __setitem__ index_put index_put_".split())
_RECURRENT = frozenset("lstm gru rnn_tanh rnn_relu".split())
_PACKING = frozenset("_pack_padded_sequence _pad_packed_sequence".split())
_PROPERTIES: dict[str, Callable[[torch.device], Any]] = {
    "device": lambda device: device,
    "is_cuda": lambda device: True,
    "is_cpu": lambda device: False,
}


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in a value, through lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def device_of(tensor: Tensor) -> torch.device:
    """Where a tensor is, or is pretended to be. Works outside the mode too."""
    with torch._C.DisableTorchFunction():
        return getattr(_label_holder(tensor), _LABEL, tensor.device)


def _label_holder(tensor: Tensor) -> object:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # Inside `torch.vmap`.
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _placed(result: Any, device: torch.device) -> Any:
    if device.type == "cuda":
        for tensor in tensors_in(result):
            setattr(_label_holder(tensor), _LABEL, device)
    return result


def _parsed(device: torch.device | str | int) -> torch.device:
    parsed = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if parsed.type == "cpu":
        return CPU
    return CURRENT if parsed == torch.device("cuda") else parsed


def _common(tensors: list[Tensor]) -> torch.device:
    devices = list(dict.fromkeys(map(device_of, tensors)))
    if len(devices) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{devices[0]} and {devices[1]}!"
        )
    return devices[0] if devices else CPU


def _is_host_scalar(tensor: Tensor) -> bool:
    return tensor.dim() == 0 and device_of(tensor) == CPU


def _moved(source: Tensor, converted: Tensor, device: torch.device) -> Any:
    if device_of(source) != device and _label_holder(converted) is _label_holder(source):
        converted = converted.clone()
    return _placed(converted, device)


def _to(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.pop("device", None)
    if args and isinstance(args[0], Tensor):
        device, args = device_of(args[0]), (args[0].dtype, *args[1:])
    elif args and isinstance(args[0], torch.device | str | int | None):
        device, args = args[0], args[1:]
    target = device_of(tensor) if device is None else _parsed(device)
    real = CPU if target.type == "cuda" else target
    return _moved(tensor, tensor.to(real, *args, **kwargs), target)


def _cuda(tensor: Tensor, device: Any = None, *_: Any, **__: Any) -> Any:
    return _to(tensor, CURRENT if device is None else device)


def _type(tensor: Tensor, dtype: Any = None, *_: Any, **__: Any) -> Any:
    here = device_of(tensor)
    if dtype is None:
        return tensor.type().replace("torch.", "torch.cuda.") if here != CPU else tensor.type()
    if isinstance(dtype, torch.dtype):
        return _to(tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    target = CPU if ".cuda." not in name else CURRENT if here == CPU else here
    return _moved(tensor, tensor.type(name.replace(".cuda.", ".")), target)


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    tensor = data if isinstance(data, Tensor) else torch.as_tensor(data, dtype=dtype)
    return _to(tensor, device=device, dtype=dtype)


_MOVES: dict[str, Callable[..., Any]] = {
    "to": _to,
    "cuda": _cuda,
    "cpu": lambda tensor, **_: _to(tensor, CPU),
    "type": _type,
    "type_as": lambda tensor, other: _to(tensor, other),
    "as_tensor": _as_tensor,
}


def _indexing_device(target: Tensor, index: Any, value: Any = None, *_: Any) -> torch.device:
    """Indices may be on the host. A store through slices alone is a copy, which may cross."""
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [t for t in tensors_in(parts) if t.dim() or t.dtype == torch.bool]
    _common([target, *(array for array in arrays if device_of(array) != CPU)])
    scatters = arrays or any(isinstance(part, list | range) for part in parts)
    if scatters and isinstance(value, Tensor) and value.dim():
        _common([target, value])
    return device_of(target)


def _result_device(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device:
    """Where an operator with no `device=` puts its result. Raises where CUDA would."""
    tensors = list(tensors_in((args, kwargs)))
    if all(device_of(tensor) == CPU for tensor in tensors):
        return CPU
    if name in ("numpy", "__array__"):
        raise TypeError(f"can't convert {device_of(args[0])} device type tensor to numpy.")
    if name in _FACTORIES:
        return device_of(args[0]) if name == "tensor" and isinstance(args[0], Tensor) else CPU
    if name in _FOLLOW_FIRST:
        return device_of(tensors[0])
    if name in _INDEXING:
        return _indexing_device(*args)
    if name in _PACKING or (name in _RECURRENT and _is_batch_sizes(args[1])):
        if device_of(tensors.pop(1)) != CPU:
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
    elif name not in _NO_HOST_SCALARS:
        in_place = name.endswith("_") and not name.endswith("__")
        written = tensors[:1] if in_place or name in ("__iand__", "__ior__", "__ixor__") else []
        tensors = written + [tensor for tensor in tensors if not _is_host_scalar(tensor)]
    return _common(tensors)


def _is_batch_sizes(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.int64


class PretendDevices(TorchFunctionMode):
    """While active, `cuda:N` is accepted for any N, and `cuda` means `cuda:0`."""

    def __enter__(self) -> PretendDevices:
        # Recurrent layers would hand their CPU weights to cuDNN, on a machine that has it.
        self._cudnn, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        torch.backends.cudnn.enabled = self._cudnn
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name in _MOVES:
            return _MOVES[name](*args, **kwargs)
        if kwargs.get("device") is None:
            device = _result_device(name, args, kwargs)
        elif (device := _parsed(kwargs["device"])).type == "cuda":
            kwargs["device"] = CPU
        if device.type != "cuda":
            return func(*args, **kwargs)
        if name == "get_device":
            return device.index
        if name == "__get__" and (read := _PROPERTIES.get(getattr(func.__self__, "__name__", ""))):
            return read(device)
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = func(*args, **kwargs)
        # Lengths stay on the host, and so does a 0-dim operand that is handed back as it came.
        made = result[0] if name in _PACKING else result
        hosts = {id(_label_holder(t)) for t in tensors_in(args) if device_of(t) == CPU}
        _placed([t for t in tensors_in(made) if id(_label_holder(t)) not in hosts], device)
        return result
