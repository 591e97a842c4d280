# line 8: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 9: tensor-loop (skipped): the loop stays: `parts` may be a list; annotate it as a tensor if it is one
# line 17: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def gather_columns(parts: list[torch.Tensor], like):
    batch, width = like.shape
    out = torch.zeros(len(parts), batch, width, device=like.device)
    for p in range(len(parts)):
        out[p] = parts[p][:, : 3 * width : 3].movedim(1, -1)
    return out


def weighted_rows(x: torch.Tensor, weights: list[float]):
    rows, _ = x.shape
    x = x.float()
    weights_tensor = torch.as_tensor(weights, dtype=torch.float64, device=x.device)
    out = x * weights_tensor[:rows, None].to(x.dtype)
    return out
