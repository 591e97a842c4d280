import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self, width, mode):
        super().__init__()
        self.left = nn.Linear(width, width)
        self.right = nn.Linear(width, width)
        if mode == "sum":
            self.mix = self._sum  # the paper's setting
        elif mode == "gate":
            self.mix = self._gate
        elif mode == "max":
            self.mix = self._max
        else:
            raise ValueError(mode)

    def forward(self, a, b):
        # Both inputs have the same width.
        mixed = self.mix(a, b)  # one row a sample
        return mixed.relu()

    def _sum(self, a, b):
        return self.left(a) + self.right(b)

    def _gate(self, a, b):
        return self.left(a) * self.right(b).sigmoid()

    def _max(self, a, b):
        return torch.maximum(self.left(a), self.right(b))


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for mode in ("sum", "gate", "max"):
        yield replica(Mixer(4, mode), device), (x, x + 1)
