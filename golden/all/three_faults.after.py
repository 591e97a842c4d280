# line 9: stored-method (fixed, safe): `self.project` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 20: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `x.device`
# line 21: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch
from torch import nn


class Expert(nn.Module):
    def __init__(self, width, squash=True):
        super().__init__()
        self.inner = nn.Linear(width, 2 * width)
        self._project_choice = "squashed" if squash else "plain"

    def squashed(self, x):
        return torch.tanh(self.inner(x))

    def plain(self, x):
        return self.inner(x)

    def forward(self, x):
        batch, width = x.shape
        if self._project_choice == "squashed":
            both = self.squashed(x).view(batch, 2 * width)
        else:
            both = self.plain(x).view(batch, 2 * width)
        gains = torch.zeros(batch, width, device=x.device)
        gains[:] = both[:, ::2] - both[:, 1::2]
        return x * gains
