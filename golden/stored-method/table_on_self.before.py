from torch import nn


class Head(nn.Module):
    def __init__(self, width, kind):
        super().__init__()
        self.proj = nn.Linear(width, width)
        self._kinds = dict(plain=self._plain, squared=self._squared)
        self.score = self._kinds.get(kind, self._plain)

    def _plain(self, h):
        return self.proj(h)

    def _squared(self, h):
        return self.proj(h) ** 2

    def forward(self, h):
        return self.score(h)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for kind in ("plain", "squared", "unheard of"):
        yield replica(Head(4, kind), device), (x,)
