import math

import torch


def cosine_basis(size: int, terms: int):
    basis = torch.zeros(terms, size)
    for k in range(terms):
        for n in range(size):
            basis[k, n] = math.cos(math.pi * (n + 0.5) * k / size)
    return basis


def fade_in(x):
    steps, _ = x.shape
    out = torch.zeros_like(x)
    for t in range(steps):
        out[t] = x[t] * (t / steps)
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield cosine_basis, (700, 9)
    yield cosine_basis, (0, 2)
    yield fade_in, (normal(4, 4),)
    yield fade_in, (normal(4, 2, dtype=torch.int64),)
