# line 14: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": make it a buffer
# line 17: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": make it a buffer

import torch
import torch.nn.functional as F
from torch import nn


class Causal(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.register_buffer("future", torch.ones(steps, steps, dtype=torch.bool).triu(1), persistent=False)  # hidden pairs
        self.register_buffer("box", torch.full((1, 1, 3), 1 / 3), persistent=False)

    def forward(self, scores):
        steps = scores.size(-1)
        return scores.masked_fill(self.future[:steps, :steps], 0)

    def smooth(self, signal):
        return F.conv1d(signal, self.box)
