# line 13: tensor-attribute (fixed, guarded): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `x.device if isinstance(x, torch.Tensor) else None` (a `Tensor` annotation would allow `.device`)

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.linspace(0, 1, 3).to(DEVICE)

    def forward(self, x):
        return x + self.offset.to(x.device if isinstance(x, torch.Tensor) else None)
