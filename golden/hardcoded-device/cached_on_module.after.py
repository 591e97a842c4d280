# line 15: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `self.out.weight.device`

import torch
from torch import nn


class Head(nn.Module):
    def __init__(self, width, device):
        super().__init__()
        self.device = device
        self.out = nn.Linear(width + 1, 2)

    def _bias_column(self, rows):
        return torch.ones(rows, 1, device=self.out.weight.device)

    def forward(self, x):
        x = x.to(self.out.weight.device)
        return self.out(torch.cat([x, self._bias_column(x.size(0))], 1))
