import torch as th
from torch import linspace


def shade(weights, image):
    """The list comes first, and the tensor after it."""
    assert len(weights) == image.size(0)
    return image * th.tensor(weights)[:, None] + linspace(0, 1, image.size(1))


def pool(batch, keep=None):
    rows, steps = batch["tokens"].shape
    if keep is None:
        keep = th.ones(rows, steps)
    return (batch["tokens"] * keep).sum(1)


def stack_padded(clips):
    out = th.zeros(len(clips), max(len(clip) for clip in clips), clips[0].size(1))
    for row, clip in enumerate(clips):
        out[row, : len(clip)] = clip
    return out


def append_zero(rows):
    return [th.cat([row, th.zeros(1)]) for row in rows]


# ---- calls ----
import torch


def calls(device):
    yield shade, ([0.5, 2.0], torch.randn(2, 3).to(device))
    yield pool, ({"tokens": torch.randn(2, 3).to(device)},)
    yield pool, ({"tokens": torch.randn(2, 3).to(device)}, torch.rand(2, 3).to(device))
    yield stack_padded, ([torch.randn(n, 2).to(device) for n in (3, 1)],)
    yield append_zero, ([torch.randn(2).to(device)],)
    yield append_zero, ([],)
