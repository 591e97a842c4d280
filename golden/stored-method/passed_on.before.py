import torch
from torch import nn


class Chunked(nn.Module):
    def __init__(self, width, wide):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.process = self._wide if wide else self._narrow

    def _narrow(self, x):
        return self.layer(x)

    def _wide(self, x):
        return self.layer(x).repeat(1, 2)

    def forward(self, x):
        return torch.cat(list(map(self.process, x.split(1))))


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for wide in (True, False):
        yield replica(Chunked(4, wide), device), (x,)
