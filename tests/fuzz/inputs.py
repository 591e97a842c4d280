"""Random arguments for a program. The same `Call` always builds the same ones."""

import random
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tests.fuzz.program import ANY_DIMS, ITEM_SIZES, TABLE_SIZE, TRIP_SIZES, Role

_GPU = "cuda:1"
_FLOATS = [torch.float32, torch.float32, torch.float64, torch.float16]
_DTYPES = [*_FLOATS, *_FLOATS, torch.int64, torch.int64, torch.int32, torch.uint8, torch.bool]


@dataclass(frozen=True)
class Call:
    seed: int
    redraw: int = 0  # Above 0: the same types and ranks, but other values and more trips.
    nudge: int = 0  # Above 0: floats are moved by a rounding error.
    epsilon: float = 0.0  # The size of that error.

    def build(self, parameters):
        """Arguments by name. It has to run under `PretendDevices` if `on_gpu`."""
        builder = _Builder(self)
        arguments = {found.name: builder.argument(found) for found in parameters}
        builder.share(parameters, arguments)
        return arguments

    @property
    def on_gpu(self):
        return self.seed % 5 == 4


class _Builder:
    def __init__(self, call):
        self.call, rng = call, random.Random(call.seed)
        pool = rng.choice([[3], [2, 3, 4, 5], [2, 3, 4, 5], [1, 2, 3], [0, 1, 2, 4]])
        self.sizes = {name: rng.choice(pool) for name in TRIP_SIZES}
        self.sizes |= {name: rng.choice(pool) or 1 for name in ITEM_SIZES + TABLE_SIZE}
        self.any_dims = [rng.choice(pool) or 1 for _ in range(rng.choice([0, 0, 1, 1, 2]))]
        if call.redraw:
            self.sizes |= {name: max(self.sizes[name], 2 + call.redraw % 4) for name in TRIP_SIZES}
        self.dtype = rng.choice(_DTYPES if rng.random() < 0.4 else _FLOATS[:3])
        # How often an operand departs from the others in each way.
        ways = "dtype shape length type layout grad special device share"
        self.rates = {way: rng.choice([0, 0, 0.5]) for way in ways.split()}

    def departs(self, way):
        return self.rng.random() < self.rates[way]

    def argument(self, found):
        # A stream for each name, so that dropping a parameter changes no other.
        self.rng = rng = random.Random(f"{self.call.seed} {found.name}")
        self.values = np.random.default_rng([rng.getrandbits(32), self.call.redraw])
        device = _GPU if self.call.on_gpu else "cpu"
        match found.role:
            case Role.SIZE:
                return self.sizes[found.name]
            case Role.OFFSET:
                return rng.choice([0, 1, 2, -1])
            case Role.FLAG:
                return bool(self.values.random() < 0.5)
            case Role.NUMBER:
                number = rng.choice([0.5, 2, -1.25, 0.0, 3])
                if not found.annotation and self.departs("type"):
                    return self.single(torch.tensor(number, dtype=rng.choice(_FLOATS)))
                return number
            case Role.LAYER:
                torch.manual_seed(0)
                dtype = self.dtype if self.dtype.is_floating_point else None
                return nn.Linear(self.sizes["d"], self.sizes["d"], dtype=dtype).to(device)
        if found.optional and self.values.random() < 0.5:
            return None
        tensor = self.tensor(found, self.shape(found))
        if tensor.shape[:1] == (0,) and not found.written and self.values.random() < 0.2:
            tensor = torch.tensor([], dtype=tensor.dtype if found.role == Role.DATA else None)
        if "list" in found.annotation:
            return (tensor.double() if "float" in found.annotation else tensor.long()).tolist()
        if not tensor.dim() and not found.annotation:
            return self.single(tensor)
        scalars = not {*ITEM_SIZES, ANY_DIMS} & set(found.dims)
        on_host = scalars and not found.written and self.departs("device")
        return self.dressed(found, tensor, "cpu" if on_host else device)

    def single(self, tensor):
        """What is used as one number is promised only as that, or as floats beside the data."""
        return tensor if tensor.is_floating_point() and not self.call.on_gpu else tensor.item()

    def shape(self, found):
        shape, rng = [], self.rng
        for dim in found.dims:
            if dim == ANY_DIMS:
                shape += self.any_dims
                continue
            spare = dim not in ITEM_SIZES and not found.exact and self.departs("length")
            shape.append(eval(dim, {}, self.sizes) + spare * rng.randint(1, 2))
        if self.departs("shape") and found.dims and "list" not in found.annotation:
            last = rng.choice([1, 1, self.sizes["d"], self.sizes["e"]])
            shapes = [shape, [*shape, last if found.role == Role.DATA else 1]]
            if found.dims[-1] in ITEM_SIZES:
                shapes += [shape[:-1], [*shape[:-1], 1]]
            shape = rng.choice(shapes)
        return shape

    def tensor(self, found, shape):
        def draw(low, high):
            return torch.from_numpy(np.array(self.values.integers(low, high, shape)))

        rng, limit = self.rng, self.sizes[TABLE_SIZE]
        whole = torch.int32 if self.departs("dtype") else torch.int64
        if found.role == Role.INDICES:
            return draw(rng.choice([0, -limit]), limit).to(whole)
        if found.role == Role.LENGTHS:
            return draw(rng.choice([0, 1]), limit + rng.choice([1, 1, 1, 3])).to(whole)
        dtype = rng.choice(_DTYPES) if self.departs("dtype") else self.dtype
        if found.role == Role.MASK:
            return draw(0, 2).to(dtype if self.departs("dtype") else torch.bool)
        if not dtype.is_floating_point:
            return draw(0 if dtype in (torch.uint8, torch.bool) else -3, 4).to(dtype)
        # Quarters make ties and zeros common, and most arithmetic exact.
        values = (draw(-8, 9) / 4).double()
        if self.departs("special"):
            values[draw(0, 5) == 0] = rng.choice([torch.nan, torch.inf, -torch.inf])
        if self.call.nudge:
            signs = np.random.default_rng([self.call.nudge, *found.name.encode()])
            values *= 1 + self.call.epsilon * torch.tensor(signs.choice([-2, 2], shape))
        return values.to(dtype)

    def dressed(self, found, tensor, device):
        """The same values in some layout, on a device, or in another container."""
        if tensor.dim() and self.departs("layout"):
            flipped = tensor.transpose(0, -1).contiguous().transpose(0, -1)
            tensor = self.rng.choice([flipped, torch.stack([tensor, tensor], -1)[..., 0]])
        kind = self.rng.choice(["array", "numbers", "tensors"])
        if found.annotation or not self.departs("type"):
            kind = "tensor"
        if kind in ("array", "numbers"):
            return tensor.numpy() if kind == "array" else tensor.tolist()
        tensor = tensor.to(device)
        if tensor.is_floating_point() and self.rates["grad"] and self.rng.random() < 0.8:
            tensor = tensor.requires_grad_().clone()  # A leaf could not be written to.
        return [row.clone() for row in tensor] if kind == "tensors" else tensor

    def share(self, parameters, arguments):
        """Let another argument be a written one, or overlap it."""
        self.rng = random.Random(self.call.seed)
        data = [p for p in parameters if p.role == Role.DATA and torch.is_tensor(arguments[p.name])]
        for written in (found for found in data if found.written):
            for other in data:
                first, second = arguments[written.name], arguments[other.name]
                if other is written or first.shape != second.shape or not self.departs("share"):
                    continue
                if first.dim() and len(first) and self.rng.random() < 0.5:
                    both = torch.cat([first[:1], first])
                    arguments[written.name], arguments[other.name] = both[1:], both[:-1]
                else:
                    arguments[other.name] = first
