import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, learned, hook=None):
        super().__init__()
        self.slope = nn.Parameter(torch.full((width,), 0.1))
        self.act = self._leaky if learned else nn.PReLU()
        self.hook = hook or self._leaky

    def _leaky(self, x):
        return torch.where(x > 0, x, x * self.slope)

    def forward(self, x):
        x = self.act(x)
        return self.hook(x)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Block(4, True), device), (x,)
    yield replica(Block(4, False, torch.sin), device), (x,)
    yield replica(Block(4, True, nn.Linear(4, 4)), device), (x,)
