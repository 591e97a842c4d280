# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 17: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 24: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def row_spreads(x: torch.Tensor):
    rows, _ = x.shape
    centred = x - x.mean(dim=1)[:, None]
    return centred.abs().sum(dim=1)


def picked_scores(scores: torch.Tensor, labels: torch.Tensor):
    count, _ = scores.shape
    (count,) = labels.shape
    scores = scores.log_softmax(1)
    if count > 0:
        i = torch.arange(count, device=scores.device)
        total = scores[i, labels.to(scores.device)].sum(dtype=scores.dtype)
    else:
        total = 0
    return -total


def travelled(steps: torch.Tensor):
    length, _ = steps.shape
    path = torch.zeros_like(steps)
    position = 0
    positions = steps.cumsum(0, dtype=torch.result_type(steps, position))
    path[:] = positions
    return path
