# line 12: tensor-attribute (fixed, unsafe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": make it a buffer, whose dtype will follow `.half()`
# line 13: tensor-attribute (fixed, unsafe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": make it a buffer, whose dtype will follow `.half()`

# unsafe
import torch
from torch import nn


class Totals(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("sums", torch.zeros(width), persistent=False)

    def forward(self, x):
        self.sums += x.detach().sum(0)
        return x - self.sums
