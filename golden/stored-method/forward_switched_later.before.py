import torch.nn.functional as F
from torch import nn


class Fusable(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, width)

    def forward(self, x):
        """The training form."""
        return self.first(x) + self.second(x)

    def forward_fused(self, x, *, relu=False):
        y = F.linear(x, self.first.weight + self.second.weight)
        return y.relu() if relu else y

    def fuse(self):
        self.forward = self.forward_fused
        return self


class Scaled(nn.Linear):
    def __init__(self, width, halve):
        super().__init__(width, width)
        if halve:
            self.forward = lambda x: F.linear(x, self.weight / 2)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Fusable(4), device), (x,)
    yield replica(Fusable(4).fuse(), device), (x,)
    for halve in (True, False):
        yield replica(Scaled(4, halve), device), (x,)
