import torch
from torch import nn


class Recorder(nn.Module):
    def __init__(self, storage_device):
        super().__init__()
        self.storage_device = storage_device
        self.mix = nn.Linear(3, 3)

    def forward(self, x):
        kept = torch.zeros(x.size(0), 3, device=self.storage_device)
        kept[:] = self.mix(x)
        return kept


# ---- calls ----
def calls(device):
    yield Recorder("cpu").to(device), (torch.randn(2, 3).to(device),)
