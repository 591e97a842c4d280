# line 9: stored-method (fixed, safe): `self.act` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 10: stored-method (fixed, safe): `self.hook` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, learned, hook=None):
        super().__init__()
        self.slope = nn.Parameter(torch.full((width,), 0.1))
        self.act = "leaky" if learned else nn.PReLU()
        self.hook = hook or "leaky"

    def _leaky(self, x):
        return torch.where(x > 0, x, x * self.slope)

    def forward(self, x):
        if isinstance(self.act, str):
            x = self._leaky(x)
        else:
            x = self.act(x)
        if isinstance(self.hook, str):
            return self._leaky(x)
        else:
            return self.hook(x)
