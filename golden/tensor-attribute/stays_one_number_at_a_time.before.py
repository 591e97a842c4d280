import torch
from torch import nn


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.floors = torch.tensor([0.1, 0.2])

    def lift(self, gains, x, level):
        gains = self.floors[level] + gains
        return torch.stack([x[row].abs() * gains[row, 0] for row in range(x.size(0))])


# ---- calls ----
def calls(device):
    yield Leaky().to(device).lift, (torch.randn(2, 1).to(device), torch.randn(2, 3).to(device), 1)
