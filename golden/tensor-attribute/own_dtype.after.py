# line 11: tensor-attribute (fixed, safe): this attribute stays on the CPU when its module is moved; on a GPU, this raises "Expected all tensors to be on the same device": put it on `x.device`

import torch
from torch import nn


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.basis = torch.eye(3, dtype=torch.float64)

    def forward(self, x):
        return x.double() @ self.basis.to(x.device)
