from torch import nn


class Readout(nn.Module):
    def __init__(self, width, how, pool_size):
        super().__init__()
        self.pool_size = pool_size
        self._proj = nn.Linear(width, width)
        self.pool_fn = getattr(self, "pool_%s" % how)
        self.finish = getattr(self, "_" + how)

    def pool_top(self, x):
        return self._proj(x).topk(self.pool_size).values

    def _top(self, x):
        return x + self._proj.bias[0]

    def forward(self, x):
        return self.finish(self.pool_fn(x))


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Readout(4, "top", 2), device), (x,)
