import torch


def safe_log(x: torch.Tensor):
    (count,) = x.shape
    out = torch.zeros_like(x)
    for i in range(count):
        if x[i] <= 0:
            continue
        out[i] = torch.log(x[i])
    return out


def shift(x: torch.Tensor, mode):
    rows, _ = x.shape
    out = torch.zeros_like(x)
    for i in range(rows):
        if mode == "max":
            out[i] = x[i] - x[i].max(0).values
        else:
            out[i] = x[i] - x[i].mean()
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield safe_log, (torch.tensor([0.0, 2.0, -1.0, 0.5], device=device, requires_grad=True),)
    yield safe_log, (torch.zeros(3, device=device, requires_grad=True),)
    for mode in ("max", "mean"):
        yield shift, (normal(3, 3), mode)
