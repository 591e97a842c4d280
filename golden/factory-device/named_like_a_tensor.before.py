import torch
from torch import nn


class Harmonics(nn.Module):
    def forward(self, x):
        return torch.sin(x * torch.arange(4))

    def rates(self, features):
        return 100 ** (torch.arange(4) / features)


class Scorer(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, batch):
        score = self.head(batch)
        return score - torch.eye(3)


def shares(table):
    return torch.ones(table.shape[1]) / table.sum(0)


def log_ramp(energy):
    return torch.arange(4) * torch.log(energy + 1)


# ---- calls ----
class Table:
    shape = (2, 4)

    def sum(self, axis):
        return 8.0


def calls(device):
    yield Harmonics(), (torch.randn(4).to(device),)
    yield Harmonics(), (0.5,)
    yield Harmonics().rates, (8,)
    yield Scorer(nn.Linear(2, 3)).to(device), (torch.randn(3, 2).to(device),)
    yield Scorer(len), (torch.randn(3, 2).to(device),)
    yield shares, (torch.rand(2, 4).to(device),)
    yield shares, (Table(),)
    yield log_ramp, (torch.rand(4).to(device),)
