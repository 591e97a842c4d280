# line 10: stored-method (fixed, safe): `self.warp` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 12: stored-method (fixed, safe): `self.output` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Tuned(nn.Module):
    def __init__(self, width, warp=None):
        super().__init__()
        self.layer = nn.Linear(width, width)
        if warp is None:
            warp = "once"
        self.warp = warp
        self.set_output("twice")

    def set_output(self, function):
        self.output = function
        return self

    def _call_output(self, *args, **kwargs):
        if isinstance(self.output, str):
            return self._twice(*args, **kwargs)
        else:
            return self.output(*args, **kwargs)

    def _once(self, x):
        return self.layer(x)

    def _twice(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        if isinstance(self.warp, str):
            x = self._once(x)
        else:
            x = self.warp(x)
        return x if self.output is None else self._call_output(x)
