# line 12: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `x.device`
# line 12: factory-device (skipped): it meets no tensor that follows the input or the module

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
        return self.mix(x) + self.ramp(self.size).to(x.device)
