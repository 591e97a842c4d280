import torch


def backwards(x):
    out = torch.empty_like(x)
    for place, t in enumerate(range(len(x) - 1, -1, -1)):
        out[place] = x[t]
    return out


def counted(x):
    out = torch.zeros_like(x)
    i = 0
    while i < x.shape[0]:
        out[i] = x[i] * x[i]
        i += 2
    return out


def products(a: torch.Tensor, b: torch.Tensor):
    out = a.new_zeros(len(a))
    for i, (p, q) in enumerate(zip(a, b)):
        out[i] = p * q
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    for length in (0, 1, 4, 5):
        yield backwards, (normal(length, 2),)
        yield counted, (normal(length, 2),)
        yield products, (normal(length), normal(4))
