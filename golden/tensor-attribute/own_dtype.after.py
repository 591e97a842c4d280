# line 11: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `x.device`

import torch
from torch import nn


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.basis = torch.eye(3, dtype=torch.float64)

    def forward(self, x):
        return x.double() @ self.basis.to(x.device)
