import torch
from torch import nn


class Warp(nn.Module):
    def __init__(self, width, invert, eps):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(width) + 1)
        if invert:
            def transform(x):
                return x / (self.scale + eps)
        else:
            def transform(x):
                return x * self.scale
        self.transform = transform

    def forward(self, x):
        return self.transform(x)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for invert in (True, False):
        yield replica(Warp(4, invert, 1e-3), device), (x,)
