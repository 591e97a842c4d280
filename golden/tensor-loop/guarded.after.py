# line 7: tensor-loop (fixed, guarded): this loop takes one item at a time, where tensor operations can take all; the loop stays as a fallback, so annotate `gains` first to get the fix without the type check

import torch


def scale_rows(x, gains):
    rows, columns = x.shape
    out = torch.zeros_like(x)
    if isinstance(gains, torch.Tensor) and gains.ndim == 1:
        out[:] = x * gains[:rows, None].to(x.device)
    else:
        for i in range(rows):
            for j in range(columns):
                out[i, j] = x[i, j] * gains[i]  # one gain a row
    return out
