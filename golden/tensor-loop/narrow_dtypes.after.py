# line 6: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 15: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 23: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 32: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 44: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 46: tensor-loop (skipped): the loop stays: summing `a[i] * b[j]` for all trips at once would take too much memory

import torch


def shares(size: int):
    whole = torch.zeros(size, dtype=torch.long)
    value = (torch.arange(size) + 1).double()
    whole[:] = value.new_full((), 49) / value
    return whole


def add_counts(totals: torch.Tensor, counts: torch.Tensor):
    (size,) = counts.shape
    (_,) = totals.shape
    updated = totals.clone()
    updated[:size] += counts.detach().double().to(updated.device, updated.dtype)
    return updated


def mask_scores(scores: torch.Tensor):
    (size,) = scores.shape
    logits = torch.zeros(size, device=scores.device)
    logits[:] = torch.where(scores > 0, scores.to(logits.dtype), -1e9)
    return logits


def half_product(a: torch.Tensor, b: torch.Tensor):
    rows, inner = a.shape
    _, columns = b.shape
    out = torch.zeros(rows, columns, dtype=torch.half, device=a.device)
    dtype = torch.promote_types(torch.promote_types(out.dtype, a.dtype), b.dtype)
    with torch.autocast(out.device.type, enabled=False):
        summed = a.to(dtype) @ b[:inner].to(a.device).to(dtype)
    out[:] += summed.to(out.dtype)
    return out


def repeated_product(a: torch.Tensor, b: torch.Tensor, repeats: int):
    (rows,) = a.shape
    (columns,) = b.shape
    out = torch.zeros(rows, device=a.device)
    for i in range(rows):
        if columns > 0 and repeats > 0:
            b_moved = b.to(a.device, torch.result_type(a[i], b.new_zeros(())))
            out[i] += (a[i] * b_moved)[:, None].expand(-1, repeats).sum(dtype=out.dtype)
    return out
