import torch
import torch.nn.functional as F
from torch import nn


class Causal(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.future = torch.ones(steps, steps, dtype=torch.bool).triu(1)  # hidden pairs
        self.box = torch.full((1, 1, 3), 1 / 3)

    def forward(self, scores):
        steps = scores.size(-1)
        return scores.masked_fill(self.future[:steps, :steps], 0)

    def smooth(self, signal):
        return F.conv1d(signal, self.box)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    yield replica(Causal(4), device), (torch.randn(3, 3).to(device),)
    yield Causal(4).to(device).smooth, (torch.randn(2, 1, 5).to(device),)
