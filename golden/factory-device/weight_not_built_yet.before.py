import torch
from torch import nn


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.size = len(self.ramp(3))
        self.mix = nn.Linear(3, 3)

    def ramp(self, count):
        return torch.linspace(0, 1, count)

    def forward(self, x):
        return self.mix(x) + self.ramp(self.size)


# ---- calls ----
def calls(device):
    yield Smoother().to(device), (torch.randn(2, 3).to(device),)
