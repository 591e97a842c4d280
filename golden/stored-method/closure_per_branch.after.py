# line 15: stored-method (fixed, safe): `self.transform` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Warp(nn.Module):
    def __init__(self, width, invert, eps):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(width) + 1)
        if invert:
            def transform(self, x):
                return x / (self.scale + eps)
        else:
            def transform(self, x):
                return x * self.scale
        self._transform_function = transform

    def forward(self, x):
        return self._transform_function(self, x)
