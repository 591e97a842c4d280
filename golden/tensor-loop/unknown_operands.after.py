# line 5: tensor-loop (fixed, guarded): this comprehension takes one item at a time, where tensor operations can take all; the comprehension stays as a fallback, so annotate `place` first to get the fix without the type check
# line 10: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 21: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all

import torch


def index_that_may_be_a_tuple(x: torch.Tensor, place):
    if isinstance(place, int):
        stacked = x[:, place].clone(memory_format=torch.contiguous_format)
    else:
        stacked = torch.stack([x[i][place] for i in range(len(x))])
    return stacked


def labels_under_an_option(labels: torch.Tensor, classes: int, count: bool):
    out = torch.zeros(classes)
    if count:
        value = labels.flatten()
        ids = value.long()
        rows = torch.where((ids >= 0) & (ids < classes) & (ids == value), ids, classes)
        out[:] = rows.bincount(minlength=classes + 1)[:-1]
    else:
        out[:] = 1
    return out


def magnitudes_of_complex_data(x: torch.Tensor):
    (n,) = x.shape
    half = x * 0.5
    magnitude = half.abs()
    return magnitude.sum(dtype=magnitude.dtype)
