"""Runs a call, and writes down all that its caller could see."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rewriter.verify.pretend import device_of

_Plain = bool | int | float | complex | str | None | np.generic | torch.dtype | range


@dataclass(frozen=True)
class Array:
    """A tensor or numpy array, as it was at one moment."""

    kind: str
    values: Tensor
    device: torch.device
    requires_grad: bool = False
    contiguous: bool = True


@dataclass(frozen=True)
class Container:
    """A list, tuple, dict or module. What it holds is recorded under paths of its own."""

    summary: str


@dataclass
class Record:
    """Everything is keyed by a path such as `result[0]` or `model.weight`."""

    seen: dict[str, Any]
    overlaps: set[tuple[str, str]]  # A path paired with itself has elements that overlap.
    gradients: dict[str, Tensor]
    backward_error: Exception | None
    drew: bytes  # The state of the random generators afterwards.


def record(
    call: Callable[[], Mapping[str, Any]],
    arguments: Mapping[str, Any],
    dropped: Collection[str] = (),
) -> Record:
    """Run `call`, which uses `arguments` and returns its results by name. Its errors pass through.

    No later code sees the `dropped` arguments, so they count for neither gradients nor aliasing.
    """
    sources = {
        path: _leaf(value)
        for path, value in _walk_all(arguments)
        if isinstance(value, Tensor) and value.requires_grad
    }
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(0)
    results = call()
    with torch._C.DisableTorchFunction():
        found = dict(_walk_all({**results, **arguments}))
        seen = {path: _snapshot(value) for path, value in found.items()}
        live = {path: value for path, value in found.items() if not is_under(path, dropped)}
        drew = _random_state()
        try:
            gradients, error = _gradients(live, sources), None
        except RuntimeError as raised:
            gradients, error = {}, raised
        return Record(seen, _overlaps(live), gradients, error, drew)


def is_under(path: str, roots: Collection[str]) -> bool:
    return any(path == root or path.startswith(f"{root}[") for root in roots)


def _walk_all(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, value in values.items():
        yield from _walk(path, value, ())


def _walk(path: str, value: Any, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if id(value) in above:
        return
    children: list[tuple[str, Any]] = []
    if isinstance(value, Tensor | np.ndarray | torch.device | _Plain):
        yield path, value
    elif isinstance(value, list | tuple):
        yield path, Container(f"a {type(value).__name__} of {len(value)}")
        children = [(f"[{position}]", item) for position, item in enumerate(value)]
    elif isinstance(value, dict):
        yield path, Container(f"a {type(value).__name__} with keys {list(value)}")
        children = [(f"[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, nn.Module):
        yield path, Container(f"a module with state_dict keys {list(value.state_dict())}")
        # A fix may turn an attribute into a buffer, or replace a stored method or device.
        members = {**vars(value), **value._parameters, **value._buffers, **value._modules}
        state = Tensor | nn.Module | int | float
        children = [(f".{key}", item) for key, item in members.items() if isinstance(item, state)]
    else:
        yield path, Container(f"a {type(value).__name__}")
    for step, child in children:
        yield from _walk(path + step, child, (*above, id(value)))


def _snapshot(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        values = torch.from_numpy(value.copy())
        return Array("array", values, values.device, contiguous=value.flags.c_contiguous)
    if not isinstance(value, Tensor):
        return value
    values = value.detach().to_dense().to("cpu", copy=True).resolve_conj()
    contiguous = value.layout == torch.strided and value.is_contiguous()
    return Array("tensor", values, device_of(value), value.requires_grad, contiguous)


def _random_state() -> bytes:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return torch.cat(states).numpy().tobytes()


def _leaf(tensor: Tensor) -> Tensor:
    """The leaf that an argument was copied from, which writes to the argument do not disturb."""
    node: Any = tensor.grad_fn
    while node is not None and not hasattr(node, "variable"):
        node = next(parent for parent, _ in node.next_functions if parent is not None)
    return tensor if node is None else node.variable


@lru_cache(maxsize=1024)
def _weights(path: str, shape: torch.Size) -> Tensor:
    """An uneven upstream gradient: with all ones, a permuted or normalized result would pass."""
    generator = torch.Generator().manual_seed(zlib.crc32(path.encode()))
    return torch.randint(16, 48, shape, generator=generator) / 32


def _gradients(found: Mapping[str, Any], sources: Mapping[str, Tensor]) -> dict[str, Tensor]:
    outputs = {p: v for p, v in found.items() if isinstance(v, Tensor) and v.requires_grad}
    if not outputs or not sources:
        return {}
    upstream = [_weights(path, value.shape).to(value) for path, value in outputs.items()]
    gradients = torch.autograd.grad(
        list(outputs.values()), list(sources.values()), upstream, materialize_grads=True
    )
    return {path: g.detach().to_dense().cpu() for path, g in zip(sources, gradients, strict=True)}


@dataclass(frozen=True)
class _Memory:
    """Where the elements of a tensor or array lie, in bytes."""

    start: int
    axes: list[tuple[int, int]]  # The size and stride of each.

    @classmethod
    def of(cls, value: Tensor | np.ndarray[Any, Any]) -> _Memory:
        if isinstance(value, Tensor):
            start, strides = value.data_ptr(), [s * value.element_size() for s in value.stride()]
        else:
            start, strides = value.ctypes.data, list(value.strides)
        return cls(start, list(zip(value.shape, strides, strict=True)))

    @cached_property
    def last(self) -> int:
        return self.start + sum((size - 1) * stride for size, stride in self.axes)

    @cached_property
    def addresses(self) -> set[int]:
        addresses = np.array([self.start])
        for size, stride in self.axes:
            addresses = (addresses[:, None] + np.arange(size) * stride).ravel()
        return set(addresses.tolist())

    def meets(self, other: _Memory) -> bool:
        near = self.start <= other.last and other.start <= self.last
        return near and not self.addresses.isdisjoint(other.addresses)


def _overlaps(found: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Which values share elements. Disjoint views of one storage behave as separate tensors."""
    memories = {}
    pairs = set()
    for path, value in sorted(found.items()):
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided
        if (is_dense or isinstance(value, np.ndarray)) and (count := math.prod(value.shape)):
            memories[path] = memory = _Memory.of(value)
            if not (is_dense and value.is_contiguous()) and len(memory.addresses) < count:
                pairs.add((path, path))
    for first, second in itertools.combinations(memories, 2):
        if memories[first].meets(memories[second]):
            pairs.add((first, second))
    return pairs
