"""Builds the inputs that a plan describes. The same plan always gives the same values."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rewriter.verify.compare import epsilon_of
from rewriter.verify.pretend import CPU, device_of
from rewriter.verify.space import (
    GRAD,
    SEED,
    SEQUENCES,
    SHARED,
    TRAINING,
    Plan,
    Slot,
    Space,
    evaluate,
    is_symbol,
)

_MAX_ELEMENTS = 5_000_000
_Random = np.random.Generator
_Values = np.ndarray[Any, Any]


def _sprinkled(random: _Random, count: int, special: float) -> _Values:
    values = random.standard_normal(count)
    values[random.permutation(count)[: 1 + count // 6]] = special
    return values


# For each fill, how to draw `n` floats; and a range of integers, where `m` is the shortest axis.
_FILLS: dict[str, tuple[Callable[[_Random, int], _Values], Callable[[int], tuple[int, int]]]] = {
    "plain": (lambda r, n: r.standard_normal(n), lambda m: (0, m)),
    "positive": (lambda r, n: r.uniform(0.1, 1, n), lambda m: (1, m + 1)),
    "signed": (lambda r, n: 3 * r.standard_normal(n), lambda m: (-m, m)),
    "wide": (lambda r, n: r.uniform(0, 8, n), lambda m: (0, 3 * m)),
    "far": (lambda r, n: 1e4 + r.standard_normal(n), lambda m: (100, 250)),
    "ties": (lambda r, n: r.choice([-1.0, 0, 0, 0.5, 1, 1, 2], n), lambda m: (0, 2)),
    "zeros": (lambda r, n: np.zeros(n), lambda m: (0, 1)),
    "ones": (lambda r, n: np.ones(n), lambda m: (1, 2)),
    "nan": (lambda r, n: _sprinkled(r, n, math.nan), lambda m: (0, m)),
    "inf": (lambda r, n: _sprinkled(r, n, math.inf), lambda m: (0, m)),
    "-inf": (lambda r, n: _sprinkled(r, n, -math.inf), lambda m: (0, m)),
}
FILLS = tuple(_FILLS)


@dataclass(frozen=True)
class Nudge:
    """Moves floats by a few units in the last place. Ties and round numbers stay as they are."""

    epsilon: float
    number: int

    def __call__(self, values: Tensor) -> Tensor:
        if not values.is_floating_point():
            return values
        wide = values.double()
        step = 4 * max(self.epsilon, epsilon_of(values.dtype)) * (-1) ** self.number
        noise = torch.sin(wide * 12345.678 * (1 + self.number // 2)).nan_to_num()
        moved = (wide * (1 + step * noise)).to(values.dtype)
        return torch.where((wide.abs() <= 2) & (wide * 2 == (wide * 2).round()), values, moved)


@lru_cache(maxsize=512)
def _data(shape: tuple[int, ...], dtype: torch.dtype, fill: str, axis: int, seed: int) -> Tensor:
    count = math.prod(shape)
    if count > _MAX_ELEMENTS or min(shape, default=0) < 0:
        raise ValueError(f"no tensor of shape {shape} can be made")
    random = np.random.default_rng(seed)
    floats, integers = _FILLS[fill]
    if dtype.is_complex:
        values = floats(random, count) + 1j * random.standard_normal(count)
    elif dtype.is_floating_point:
        values = floats(random, count)
    else:
        values = random.integers(*integers(2 if dtype == torch.bool else axis), count)
    return torch.from_numpy(values).reshape(shape).to(dtype)


def _laid_out(tensor: Tensor, layout: str) -> Tensor:
    if layout == "contiguous" or tensor.dim() == 0:
        return tensor.clone()
    if layout == "strided" or tensor.dim() == 1:
        return torch.stack([tensor, tensor], -1)[..., 0]
    backwards = list(reversed(range(tensor.dim())))
    return tensor.permute(backwards).clone(memory_format=torch.contiguous_format).permute(backwards)


class Builder:
    """Makes the inputs for one run. Those that require grad are not leaves, so take writes."""

    def __init__(
        self,
        space: Space,
        plan: Plan,
        gpu: torch.device,
        buffers: Collection[str],
        nudge: Nudge | None = None,
    ) -> None:
        self._space, self._plan, self._gpu, self._buffers = space, plan, gpu, buffers
        self._nudge: Callable[[Tensor], Tensor] = nudge or (lambda values: values)
        self.symbols = space.bind(plan)
        shaped = space.shaped(space.in_use(plan), plan)
        self._shapes = {slot.key: tuple(evaluate(slot.shape, self.symbols)) for slot in shaped}
        sizes = (size for shape in self._shapes.values() for size in shape if size > 1)
        self._shortest = min(sizes, default=2)
        self.elements = sum(map(math.prod, self._shapes.values()))

    def build(self) -> dict[str, Any]:
        values = {key: self._value(slot, key) for key, slot in self._space.inputs.items()}
        if self._plan[SHARED]:
            first, second, shift = self._plan[SHARED]
            values[first], values[second] = _overlapping(values[first], values[second], shift)
        return values

    def _dtype(self, slot: Slot) -> torch.dtype:
        name = self._plan["dtype", slot.dtype] if is_symbol(slot.dtype) else slot.dtype
        return torch.float32 if name == "default" else getattr(torch, name)

    def _device(self, slot: Slot) -> torch.device:
        return self._gpu if self._plan["device", slot.device] else CPU

    def _seed(self, path: str) -> int:
        return zlib.crc32(f"{path} {self._plan[SEED]}".encode())

    def _is_fixed(self, slot: Slot) -> bool:
        """Whether the job states the slot's value, or ties it to a size or another value."""
        return bool(slot.spec.value) and not self._space.is_untied(slot.value)

    def _draw(self, slot: Slot, path: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        # A 0-dim integer tensor can stand wherever an int does.
        if not shape and not epsilon_of(dtype) and dtype != torch.bool and self._is_fixed(slot):
            return torch.tensor(evaluate(slot.value, self.symbols), dtype=dtype)
        fill = self._plan["fill", slot.key]
        return self._nudge(_data(shape, dtype, fill, self._shortest, self._seed(path)))

    def _value(self, slot: Slot, path: str, longer: int = 0) -> Any:
        kind = self._plan["kind", slot.key]
        match kind:
            case "dtype":
                return self._dtype(slot)
            case "device":
                return self._device(slot)
            case "layer":
                return self._layer(slot, path)
            case "int" if slot.key in self._space.inputs or self._is_fixed(slot):
                return int(evaluate(slot.value, self.symbols))
            case "float" if self._is_fixed(slot):
                return float(evaluate(slot.value, self.symbols))
            case "int" | "float" | "bool":
                dtype = {"int": torch.int64, "float": torch.float64, "bool": torch.bool}[kind]
                return self._draw(slot, path, (), dtype).item()
        shape = _lengthened(self._shapes[slot.key], longer)
        if kind == "array":
            array = self._draw(slot, path, shape, self._dtype(slot))
            return _laid_out(array, self._plan["layout", slot.key]).numpy()
        return (
            self._sequence(slot, path, shape)
            if kind in SEQUENCES
            else self._tensor(slot, path, shape)
        )

    def _sequence(self, slot: Slot, path: str, shape: tuple[int, ...]) -> Any:
        kind = self._plan["kind", slot.key]
        if not shape or (kind == "ragged" and len(shape) < 2 and not slot.item):
            raise ValueError(f"`{slot.key}` has too few dimensions for a list")
        if kind == "nested":
            return self._draw(slot, path, shape, self._dtype(slot)).tolist()
        items = []
        for position in range(shape[0]):
            at, longer = f"{path}[{position}]", position % 2 if kind == "ragged" else 0
            if slot.item:
                items.append(self._value(slot.item, at, longer))
            else:
                items.append(self._tensor(slot, at, _lengthened(shape[1:], longer)))
        return (
            dict(enumerate(items)) if kind == "dict" else tuple(items) if kind == "tuple" else items
        )

    def _tensor(self, slot: Slot, path: str, shape: tuple[int, ...]) -> Tensor:
        tensor = self._draw(slot, path, shape, self._dtype(slot)).detach()
        wanted = self._plan[GRAD]
        if wanted == "all" or (wanted == "usual" and slot.key not in self._buffers):
            tensor.requires_grad_(bool(epsilon_of(tensor.dtype)))
        return _laid_out(tensor.to(self._device(slot)), self._plan["layout", slot.key])

    def _layer(self, slot: Slot, path: str) -> nn.Module:
        torch.default_generator.manual_seed(self._seed(path))
        layer: nn.Module = evaluate(slot.spec.layer or "", self.symbols)
        for parameter in layer.parameters():
            # A normalization starts as ones and zeros, which would hide its being left out.
            parameter.data = self._nudge(parameter.data + 0.2 * torch.randn_like(parameter))
        layer.requires_grad_(self._plan[GRAD] != "none").train(self._plan[TRAINING])
        return layer.to(self._device(slot), self._dtype(slot))


def _lengthened(shape: tuple[int, ...], by: int) -> tuple[int, ...]:
    return (shape[0] + by, *shape[1:]) if shape else shape


def _overlapping(first: Any, second: Any, shift: int) -> tuple[Tensor, Tensor]:
    """Two views of one storage. The second starts `shift` rows into the first."""
    if first.dtype != second.dtype or device_of(first) != device_of(second):
        raise ValueError("only tensors of one dtype and device can share storage")
    storage = torch.cat([first.flatten(), second.flatten()])
    start = min(shift * math.prod(first.shape[1:]), first.numel())
    return (
        storage[: first.numel()].view(first.shape),
        storage[start : start + second.numel()].view(second.shape),
    )


def describe(value: Any) -> str:
    """As in `float32[2, 3] on cuda:0`."""
    if isinstance(value, Tensor):
        text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        text += "" if value.is_contiguous() else " non-contiguous"
        return text if device_of(value) == CPU else f"{text} on {device_of(value)}"
    if isinstance(value, np.ndarray):
        return f"numpy {value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        shown = [describe(item) for item, _ in zip(items, range(2), strict=False)]
        return f"{type(value).__name__}({', '.join(shown)}{', ...' * (len(value) > 2)})"
    if isinstance(value, nn.Module):
        return type(value).__name__
    return f"{value:.3g}" if isinstance(value, float) else str(value)
