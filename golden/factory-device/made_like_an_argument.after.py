# line 6: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this makes the caller raise "Expected all tensors to be on the same device": put it on `matrix.device`
# line 10: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this lets the callee raise "Expected all tensors to be on the same device": put it on `signal.device`
# line 14: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `t.device`
# line 21: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this makes the caller raise "Expected all tensors to be on the same device": put it on `distances.device`
# line 31: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `steps.device`

import torch
from torch import nn


def identity_for(matrix: torch.Tensor):
    return torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)


def blend(mixer, signal: torch.Tensor):
    return mixer(signal, torch.tensor([0.25, 0.75], dtype=signal.dtype, device=signal.device))


def delayed(tracks):
    shift = lambda t: torch.cat([torch.zeros(1, t.size(1), device=t.device), t[:-1]])  # noqa: E731
    return [shift(track) for track in tracks]


def nearest(distances: torch.Tensor, count):
    # `topk` has no half-precision kernel on the CPU.
    if count == 0:
        return torch.empty(0, dtype=torch.long, device=distances.device)
    return distances.topk(count).indices


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.position = nn.Linear(2, 2), nn.Embedding(9, 2)

    def forward(self, steps):
        return self.first(steps) + self.position(torch.arange(len(steps), device=steps.device))
