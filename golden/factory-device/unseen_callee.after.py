# line 11: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this lets the callee raise "Expected all tensors to be on the same device": put it on `x.device`
# line 14: factory-device (skipped): it goes to code that cannot be followed
# line 18: factory-device (skipped): it goes to code that cannot be followed

import torch
from torch import nn


class Wrapped(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x, torch.ones(x.size(), device=x.device))

    def packed(self, x):
        return self.inner(x, torch.full((x.size(1),), x.size(0))).data


def through(function, x):
    return function(x, torch.ones(x.size()))
