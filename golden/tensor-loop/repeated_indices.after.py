# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 15: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def vote(bins: torch.Tensor, weights: torch.Tensor, size: int):
    (count,) = bins.shape
    tally = weights.new_zeros(size)
    if count > 0:
        weights_i = weights[:count].reshape(count)
        tally.index_put_((bins.to(weights.device),), weights_i, accumulate=True)
    return tally


def latest(slots: torch.Tensor, values: torch.Tensor, size: int):
    (count,) = slots.shape
    table = values.new_zeros(size)
    if count > 0:
        cell = slots.to(values.device).long() % size
        i = torch.arange(count, device=values.device)
        last_writer = i.new_zeros(size).scatter_reduce(0, cell, i, "amax")
        i = (last_writer[cell] == i).nonzero()[:, 0]
        table[slots[i.to(slots.device)].to(values.device)] = values[i].reshape(-1)
    return table
