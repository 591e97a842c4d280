from torch import zeros_like


def ramp(x):
    i = x.size(0)
    out = zeros_like(x)
    for t in range(i):
        out[t] = x[t] + t
    return out


# ---- calls ----
import torch

from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield ramp, (normal(4, 4),)
    yield ramp, (normal(3, dtype=torch.uint8),)
