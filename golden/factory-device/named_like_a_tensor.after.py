# line 7: factory-device (fixed, guarded): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `x.device if isinstance(x, torch.Tensor) else None` (a `Tensor` annotation would allow `.device`)
# line 10: factory-device (fixed, guarded): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `features.device if isinstance(features, torch.Tensor) else None` (a `Tensor` annotation would allow `.device`)
# line 20: factory-device (fixed, guarded): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `score.device if isinstance(score, torch.Tensor) else None` (a `Tensor` annotation would allow `.device`)
# line 24: factory-device (fixed, guarded): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `table.device if isinstance(table, torch.Tensor) else None` (a `Tensor` annotation would allow `.device`)
# line 28: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `energy.device`

import torch
from torch import nn


class Harmonics(nn.Module):
    def forward(self, x):
        return torch.sin(x * torch.arange(4, device=x.device if isinstance(x, torch.Tensor) else None))

    def rates(self, features):
        return 100 ** (torch.arange(4, device=features.device if isinstance(features, torch.Tensor) else None) / features)


class Scorer(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, batch):
        score = self.head(batch)
        return score - torch.eye(3, device=score.device if isinstance(score, torch.Tensor) else None)


def shares(table):
    return torch.ones(table.shape[1], device=table.device if isinstance(table, torch.Tensor) else None) / table.sum(0)


def log_ramp(energy):
    return torch.arange(4, device=energy.device) * torch.log(energy + 1)
