import torch
from torch import nn


class Head(nn.Module):
    def __init__(self, width, device):
        super().__init__()
        self.device = device
        self.out = nn.Linear(width + 1, 2)

    def _bias_column(self, rows):
        return torch.ones(rows, 1, device=self.device)

    def forward(self, x):
        x = x.to(self.device)
        return self.out(torch.cat([x, self._bias_column(x.size(0))], 1))


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    yield replica(Head(3, "cpu"), device), (torch.randn(2, 3).to(device),)
    yield Head(3, device).to(device), (torch.randn(2, 3),)
