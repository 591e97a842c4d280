# line 11: stored-method (fixed, safe): `self.mix` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self, width, mode):
        super().__init__()
        self.left = nn.Linear(width, width)
        self.right = nn.Linear(width, width)
        if mode == "sum":
            self._mix_choice = "sum"  # the paper's setting
        elif mode == "gate":
            self._mix_choice = "gate"
        elif mode == "max":
            self._mix_choice = "max"
        else:
            raise ValueError(mode)

    def forward(self, a, b):
        # Both inputs have the same width.
        if self._mix_choice == "sum":  # one row a sample
            mixed = self._sum(a, b)
        elif self._mix_choice == "gate":
            mixed = self._gate(a, b)
        else:
            mixed = self._max(a, b)
        return mixed.relu()

    def _sum(self, a, b):
        return self.left(a) + self.right(b)

    def _gate(self, a, b):
        return self.left(a) * self.right(b).sigmoid()

    def _max(self, a, b):
        return torch.maximum(self.left(a), self.right(b))
