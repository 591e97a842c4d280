# line 10: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 17: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 22: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all
# line 28: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 35: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 43: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 55: tensor-loop (skipped): the loop stays: several trips may write one element of `gaps`, in an order that matters
# line 55: tensor-loop (skipped): the loop stays: `x[i]` could fail where no trip gets to it
# line 61: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import itertools

import torch
import torch.nn.functional as F


def grid(x: torch.Tensor):
    height, width = x.shape
    row = torch.arange(height, device=x.device)[:, None]
    out = (x * (row - torch.arange(width, device=x.device))).to(x.dtype)
    return out


def steps_taken_apart(x: torch.Tensor):
    _, _, _ = x.shape
    return x.softmax(-1).clone(memory_format=torch.contiguous_format)


def channels_taken_apart(x: torch.Tensor):
    _, _, _ = x.shape
    return x.sum(dim=(0, 1))


def swapped(points: torch.Tensor):
    n, _ = points.shape
    out = torch.zeros_like(points)
    out[:, 0] = points[:, 1]
    out[:, 1] = points[:, 0]
    return out


def swapped_in_place(points: torch.Tensor):
    n, _ = points.shape
    # The items are views, so this copies one column over the other.
    points[:, 0] = points[:, 1]
    points[:, 1] = points[:, 0]
    return points


def symmetric(x: torch.Tensor):
    (n,) = x.shape
    gaps = x.new_zeros(n, n)
    i = torch.arange(n, device=x.device)
    i, j = (i >= i[:, None]).nonzero().unbind(1)
    difference = (x[i] - 2 * x[j]).to(gaps.dtype)
    gaps[i, j] = difference
    gaps[j, i] = difference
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
    if logits.size(0) > 0:
        device = logits.device if targets.device.type == "cpu" else targets.device
        targets_b = targets[: logits.size(0)].to(device)

        def one_item(targets_b, logits_b):
            return F.cross_entropy(logits_b, targets_b.long(), ignore_index=0)

        results = torch.vmap(one_item)(targets_b, logits.to(device))
        loss = loss + results.sum(dtype=results.dtype)
    return loss
