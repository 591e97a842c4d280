from torch import nn


class Plain(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def forward(self, x):
        return self.layer(x)


class Skipping(Plain):
    def __init__(self, width, skip):
        super().__init__(width)
        if skip:
            self.forward = self._with_skip

    def _with_skip(self, x):
        return x + super().forward(x)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for skip in (True, False):
        yield replica(Skipping(4, skip), device), (x,)
