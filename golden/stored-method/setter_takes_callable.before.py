import torch
from torch import nn


class Tuned(nn.Module):
    def __init__(self, width, warp=None):
        super().__init__()
        self.layer = nn.Linear(width, width)
        if warp is None:
            warp = self._once
        self.warp = warp
        self.set_output(self._twice)

    def set_output(self, function):
        self.output = function
        return self

    def _once(self, x):
        return self.layer(x)

    def _twice(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        x = self.warp(x)
        return x if self.output is None else self.output(x)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Tuned(4), device), (x,)
    yield replica(Tuned(4, nn.Linear(4, 4)).set_output(torch.sin), device), (x,)
    yield replica(Tuned(4, torch.cos).set_output(None), device), (x,)
