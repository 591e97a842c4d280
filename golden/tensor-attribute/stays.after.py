# line 14: tensor-attribute (skipped): it works from the CPU, and may be kept there on purpose
# line 16: tensor-attribute (skipped): it works from the CPU, and its data would be copied either way
# line 16: tensor-attribute (skipped): it meets other tensors only one number at a time, which works from the CPU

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
