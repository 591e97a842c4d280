import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.linspace(0, 1, 3).to(DEVICE)

    def forward(self, x):
        return x + self.offset


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    yield replica(Shift(), device), (torch.randn(2, 3).to(device),)
