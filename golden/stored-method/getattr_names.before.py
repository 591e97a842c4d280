from torch import nn


class Pool(nn.Module):
    def __init__(self, width, how, after="halve"):
        super().__init__()
        self.key = nn.Linear(width, width)
        name = f"_by_{how}"
        self.reduce = getattr(self, name, self._by_mean)
        self.after = getattr(self, after)

    def _by_mean(self, x):
        return self.key(x).mean(0)

    def _by_sum(self, x):
        return self.key(x).sum(0)

    def halve(self, x):
        return self.key(x) / 2

    def forward(self, x):
        return self.after(self.reduce(x))


class TopPool(Pool):
    def _by_top(self, x):
        return self.key(x).amax(0)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for cls, how in ((Pool, "sum"), (Pool, "top"), (TopPool, "top")):
        yield replica(cls(4, how), device), (x,)
