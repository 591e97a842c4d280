import torch
from torch import nn


class Tracked(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = torch.tensor([1.0, 2.0])
        self.order = torch.tensor([2, 0, 1])
        self.recent = torch.zeros(4, 3)
        self.shift = torch.ones(3)

    def forward(self, x, slot):
        self.recent[slot] = x.detach().mean(0)
        self.shift = self.shift.to(x.device)
        return x[:, self.order] * self.gains[slot] + self.shift


# ---- calls ----
def calls(device):
    yield Tracked().to(device), (torch.randn(2, 3).to(device), 1)
