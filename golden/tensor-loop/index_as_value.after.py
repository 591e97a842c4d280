# line 8: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 17: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import math

import torch


def cosine_basis(size: int, terms: int):
    basis = torch.zeros(terms, size)
    n = torch.arange(size, dtype=torch.float64)
    basis[:] = torch.cos(math.pi * (n + 0.5) * torch.arange(terms)[:, None] / size)
    return basis


def fade_in(x):
    steps, _ = x.shape
    t = torch.arange(steps, dtype=torch.float64, device=x.device)
    out = (x * (t / steps).to(torch.result_type(x, 1.0))[:, None]).to(x.dtype)
    return out
