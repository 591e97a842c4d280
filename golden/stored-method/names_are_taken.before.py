from torch import nn


class Join(nn.Module):
    def __init__(self, width, add):
        super().__init__()
        self._join_choice = "kept for the logs"
        self.layer = nn.Linear(width, width)
        self.join = self.add if add else self._add

    def add(self, a):
        return a + self.layer(a)

    def _add(self, a):
        return a - self.layer(a)

    def forward(self, a):
        joined = self.join(a)
        return joined, self._join_choice


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for add in (True, False):
        yield replica(Join(4, add), device), (x,)
