import torch


def standardize(table: torch.Tensor, centre: torch.Tensor, spread: torch.Tensor):
    rows, columns = table.shape
    out = torch.zeros_like(table)
    for r in range(rows):
        for c in range(columns):
            # Centre first, so that large offsets cancel.
            offset = table[r, c] - centre[c]
            out[r, c] = offset / spread[c]  # never zero
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield standardize, (normal(3, 4), normal(4), normal(4))
    yield standardize, (normal(4, 4), normal(6), normal(4, 1))
    yield standardize, (normal(0, 4), normal(4), normal(4))
    yield standardize, (normal(3, 4), torch.randn(4), torch.randn(4).double())
