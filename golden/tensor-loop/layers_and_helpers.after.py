# line 17: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 22: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all

import torch
from torch import nn


def unit(v):
    return v / (v.norm() + 1e-6)


class Tagger(nn.Module):
    def __init__(self, width, tags):
        super().__init__()
        self.head = nn.Sequential(nn.Linear(width, tags), nn.Tanh())

    def forward(self, x):
        _, length, _ = x.shape
        return self.head(x).clone(memory_format=torch.contiguous_format)

    def directions(self, x):
        return torch.vmap(unit)(x).contiguous()
