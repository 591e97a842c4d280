import itertools

import torch
import torch.nn.functional as F


def grid(x: torch.Tensor):
    height, width = x.shape
    out = torch.zeros_like(x)
    for row, column in itertools.product(range(height), range(width)):
        out[row, column] = x[row, column] * (row - column)
    return out


def steps_taken_apart(x: torch.Tensor):
    _, _, _ = x.shape
    return torch.stack([step.softmax(-1) for step in torch.unbind(x, dim=1)], dim=1)


def channels_taken_apart(x: torch.Tensor):
    _, _, _ = x.shape
    return torch.stack([channel.sum() for channel in x.unbind(-1)])


def swapped(points: torch.Tensor):
    n, _ = points.shape
    out = torch.zeros_like(points)
    for i in range(n):
        out[i, 0], out[i, 1] = points[i, 1], points[i, 0]
    return out


def swapped_in_place(points: torch.Tensor):
    n, _ = points.shape
    for i in range(n):  # The items are views, so this copies one column over the other.
        points[i, 0], points[i, 1] = points[i, 1], points[i, 0]
    return points


def symmetric(x: torch.Tensor):
    (n,) = x.shape
    gaps = x.new_zeros(n, n)
    for i in range(n):
        for j in range(i, n):
            gaps[i, j] = gaps[j, i] = x[i] - 2 * x[j]
    return gaps


def mirrored_over_a_square(x: torch.Tensor):
    (n,) = x.shape
    gaps = x.new_zeros(n, n)
    for i in range(n):
        for j in range(n):
            if j > i - 2:
                gaps[i, j] = gaps[j, i] = x[i] - 2 * x[j]
    return gaps


def loss_by_sequence(logits: torch.Tensor, targets: torch.Tensor):
    loss = 0
    for b in range(logits.size(0)):
        loss = loss + F.cross_entropy(logits[b], targets[b].long(), ignore_index=0)
    return loss


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield grid, (normal(3, 4),)
    for function in (steps_taken_apart, channels_taken_apart):
        yield function, (normal(2, 3, 4),)
    for function in (swapped, swapped_in_place):
        yield function, (normal(5, 2).detach(),)
    for function in (symmetric, mirrored_over_a_square):
        yield function, (normal(5),)
    yield loss_by_sequence, (normal(2, 3, 4), torch.tensor([[0, 1, 3], [2, 2, 1]], device=device))
