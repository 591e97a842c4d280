# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 17: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def safe_log(x: torch.Tensor):
    (count,) = x.shape
    out = torch.zeros_like(x)
    i = (~(x <= 0)).nonzero()[:, 0]
    out[i] = torch.log(x[i]).to(out.dtype)
    return out


def shift(x: torch.Tensor, mode):
    rows, _ = x.shape
    out = torch.zeros_like(x)
    if mode == "max":
        out[:] = x - x.max(1).values[:, None]
    else:
        out[:] = x - x.mean(dim=1)[:, None]
    return out
