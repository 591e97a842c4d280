import torch
import torch.nn.functional as F
from torch import nn


class Noisy(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.distort = None

    def use(self, name):
        if name == "gain":
            self.distort = self._amplify
        elif name == "clip":
            self.distort = F.hardtanh
        else:
            self.distort = None
        return self

    def _amplify(self, x):
        return x * self.gain

    def forward(self, x):
        return self.distort(x) if self.distort else x


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Noisy(4), device), (x,)
    for first, second in (("gain", "clip"), ("clip", "gain"), ("gain", None)):
        yield replica(Noisy(4).use(first).use(second), device), (x,)
