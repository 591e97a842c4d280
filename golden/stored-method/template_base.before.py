from torch import nn


class Base(nn.Module):
    def forward(self, x):
        return self.step(x).relu()


class Dense(Base):
    def __init__(self, width, twice):
        super().__init__()
        self.layer = nn.Linear(width, width)
        if twice:
            self.step = self._twice
            self.undo = self._once
        else:
            self.step = self._once

    def _once(self, x):
        return self.layer(x)

    def _twice(self, x):
        return self.undo(self.layer(x))


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for twice in (True, False):
        yield replica(Dense(4, twice), device), (x,)
