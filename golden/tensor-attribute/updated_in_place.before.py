# unsafe
import torch
from torch import nn


class Totals(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.sums = torch.zeros(width)

    def forward(self, x):
        self.sums += x.detach().sum(0)
        return x - self.sums


# ---- calls ----
def calls(device):
    yield Totals(3).to(device), (torch.randn(2, 3).to(device),)
