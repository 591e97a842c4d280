# line 8: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `image.device`
# line 8: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `image.device`
# line 14: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `batch["tokens"].device`
# line 19: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this copies each stored value between devices, and the result or its backward pass can raise "Expected all tensors to be on the same device": put it on `clips[0].device`
# line 26: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `row.device`

import torch as th
from torch import linspace


def shade(weights, image):
    """The list comes first, and the tensor after it."""
    assert len(weights) == image.size(0)
    return image * th.tensor(weights, device=image.device)[:, None] + linspace(0, 1, image.size(1), device=image.device)


def pool(batch, keep=None):
    rows, steps = batch["tokens"].shape
    if keep is None:
        keep = th.ones(rows, steps, device=batch["tokens"].device)
    return (batch["tokens"] * keep).sum(1)


def stack_padded(clips):
    out = th.zeros(len(clips), max(len(clip) for clip in clips), clips[0].size(1), device=clips[0].device)
    for row, clip in enumerate(clips):
        out[row, : len(clip)] = clip
    return out


def append_zero(rows):
    return [th.cat([row, th.zeros(1, device=row.device)]) for row in rows]
