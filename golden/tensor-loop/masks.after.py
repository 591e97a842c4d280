# line 6: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 13: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def padding_mask(lengths: torch.Tensor, longest: int):
    mask = torch.ones(len(lengths), longest, dtype=torch.bool, device=lengths.device)
    stop = lengths.reshape(len(lengths)).long()
    stop = torch.where(stop < 0, stop + longest, stop)
    selected = torch.arange(longest, device=lengths.device) < stop[:, None]
    mask.masked_fill_(selected, False)
    return mask


def band(size: int, reach: int):
    allowed = torch.zeros(size, size)
    j = torch.arange(size)
    allowed.masked_fill_((j[:, None] - j).abs() <= reach, 1)
    return allowed
