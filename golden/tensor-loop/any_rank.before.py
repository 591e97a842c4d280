import torch


def _modulate(x, gain, bias):
    n, c = x.shape[0], x.shape[1]
    y = torch.empty_like(x)
    for i in range(n):
        for k in range(c):
            y[i, k] = gain[i, k] * x[i, k] + bias[i, k]
    return y


def film(x, condition):
    n, c = x.size(0), x.size(1)
    gain = torch.sigmoid(condition[:, :c]).view(n, c).to(x.device)
    bias = torch.tanh(condition[:, c:]).view(n, c).to(x.device)
    return _modulate(x, gain, bias)


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    for shape in ((2, 3), (2, 3, 5), (3, 3, 3, 3)):
        yield film, (normal(*shape), normal(shape[0], 6))
    yield film, (normal(2, 3, 4), normal(2, 6, dtype=torch.float64))
