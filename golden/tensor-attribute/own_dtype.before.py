import torch
from torch import nn


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.basis = torch.eye(3, dtype=torch.float64)

    def forward(self, x):
        return x.double() @ self.basis


# ---- calls ----
def calls(device):
    yield Projection().to(device).float(), (torch.randn(2, 3).to(device),)
