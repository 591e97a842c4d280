# line 13: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `self.rows.device`
# line 16: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this copies each stored value between devices, and the result or its backward pass can raise "Expected all tensors to be on the same device": put it on `self.rows.device`
# line 21: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `self.rows.device`

import torch
from torch import nn


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.randn(2, 3))
        self.cell = nn.LSTM(3, 3)
        self.state = self.blank()

    def blank(self):
        return torch.zeros(1, 3, device=self.rows.device), torch.zeros(1, 3, device=self.rows.device)

    def grow(self, count):
        wider = torch.zeros(count, 3, device=self.rows.device)
        wider[:2] = self.rows.data
        self.rows = nn.Parameter(wider)

    def penalty(self):
        total = torch.zeros(1, device=self.rows.device)
        for weight in self.parameters():
            total += weight.abs().sum()
        return total

    def forward(self, steps):
        self.state = self.blank()
        return self.cell(steps + self.rows.sum(0), self.state)[0]
