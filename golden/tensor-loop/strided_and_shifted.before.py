import torch


def interleave(real: torch.Tensor, imaginary: torch.Tensor):
    (count,) = real.shape
    packed = real.new_zeros(2 * count)
    for k in range(count):
        packed[2 * k] = real[k]
        packed[2 * k + 1] = imaginary[k]
    return packed


def second_difference(x):
    out = torch.zeros_like(x)
    for t in range(1, x.size(0) - 1):
        out[t] = x[t + 1] - 2 * x[t] + x[t - 1]
    return out


def circular_lag(x):
    out = torch.zeros_like(x)
    for t in range(len(x)):
        out[t] = x[t - 1]
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield interleave, (normal(5), normal(7))
    yield interleave, (normal(0), normal(0))
    for shape in ((6,), (5, 2), (1, 3), (0,)):
        yield second_difference, (normal(*shape),)
        yield circular_lag, (normal(*shape),)
