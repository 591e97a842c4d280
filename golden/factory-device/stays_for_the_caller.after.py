# line 7: factory-device (skipped): it meets no tensor that follows the input or the module
# line 13: factory-device (skipped): no name there is certain to be the tensor that it meets
# line 21: factory-device (skipped): it is needed on the CPU
# line 30: factory-device (skipped): no name there is certain to be the tensor that it meets

import torch
from torch import nn


class Router(nn.Module):
    def forward(self, x):
        routes = torch.zeros(len(x), dtype=torch.long)
        routes[::2] = 1
        return x.relu(), routes


def blank(picture: torch.Tensor):
    return torch.zeros(picture.shape, dtype=picture.dtype)


def draw(picture):
    return blank(picture) + picture.cpu()


def with_fallback(x):
    weights = torch.ones(x.size(1))
    try:
        return x * weights
    except RuntimeError:
        return x.cpu() * weights


def padded(kernel):
    if kernel is None:
        return torch.zeros(1)
    return nn.functional.pad(kernel, [1, 1])
