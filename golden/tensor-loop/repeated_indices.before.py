import torch


def vote(bins: torch.Tensor, weights: torch.Tensor, size: int):
    (count,) = bins.shape
    tally = weights.new_zeros(size)
    for i in range(count):
        tally[bins[i]] += weights[i]
    return tally


def latest(slots: torch.Tensor, values: torch.Tensor, size: int):
    (count,) = slots.shape
    table = values.new_zeros(size)
    for i in range(count):
        table[slots[i]] = values[i]
    return table


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    indices = torch.tensor([1, 3, 1, -1, 0, 1], device=device)
    for function in (vote, latest):
        yield function, (indices, normal(6), 4)
        yield function, (indices[:0], normal(0), 4)
