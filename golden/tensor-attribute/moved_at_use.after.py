# line 14: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `x.device`
# line 17: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `x.device`
# line 20: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `x.device`
# line 20: tensor-attribute (skipped): it is needed on the CPU
# line 23: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `x.device`

import torch
from torch import nn


class Timed(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.offsets = torch.linspace(0, 1, 8)
        self.rates = 0.9 ** torch.arange(width)
        self.bins = torch.tensor([0, 1])
        self.filters = [torch.ones(width), torch.zeros(width)]

    def forward(self, x):
        return x + self.offsets[: x.size(-1)].to(x.device)

    def rotate(self, x):
        return x * torch.outer(torch.arange(x.size(0), device=x.device), self.rates.to(x.device)).cos()

    def bucket(self, x):
        return torch.bucketize(x.long(), self.bins.to(x.device)), self.bins.numpy().max()

    def filtered(self, x):
        return [x.float() * kernel.to(x.device) for kernel in self.filters]
