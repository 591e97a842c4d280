import torch


def gather_columns(parts: list[torch.Tensor], like):
    batch, width = like.shape
    out = torch.zeros(len(parts), batch, width, device=like.device)
    for p in range(len(parts)):
        for j in range(width):
            out[p, :, j] = parts[p][:, 3 * j]
    return out


def weighted_rows(x: torch.Tensor, weights: list[float]):
    rows, _ = x.shape
    x = x.float()
    out = torch.zeros_like(x)
    for r in range(rows):
        out[r] = x[r] * weights[r]
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield gather_columns, ([normal(2, 9), normal(2, 12)], normal(2, 3))
    yield gather_columns, ([normal(1, 9, 3)], normal(3, 3))
    yield weighted_rows, (normal(3, 3), [0.1, 2, -1.5, 7.0])
