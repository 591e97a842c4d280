# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch
from torch import zeros_like


def ramp(x):
    i = x.size(0)
    t = torch.arange(i, device=x.device).view([i] + [1] * (x.dim() - 1))
    out = (x + t).to(x.dtype)
    return out
