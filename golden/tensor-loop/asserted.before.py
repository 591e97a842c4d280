# unsafe
import torch


def scale_rows(x, gains):
    rows, columns = x.shape
    out = torch.zeros_like(x)
    for i in range(rows):
        for j in range(columns):
            out[i, j] = x[i, j] * gains[i]
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield scale_rows, (normal(3, 3), normal(3))
    yield scale_rows, (normal(3, 2), normal(5))
