# line 6: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 14: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 22: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def backwards(x):
    out = torch.empty_like(x)
    out[:] = x.flip(0)
    return out


def counted(x):
    out = torch.zeros_like(x)
    out[::2] = x[::2] * x[::2]
    return out


def products(a: torch.Tensor, b: torch.Tensor):
    out = a.new_zeros(len(a))
    count = min(len(a), len(b))
    out[:count] = a[:count].reshape(count) * b[:count].to(a.device).reshape(count)
    return out
