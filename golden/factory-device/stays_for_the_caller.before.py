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


# ---- calls ----
def calls(device):
    yield lambda x: Router()(x)[1].numpy().tolist(), (torch.randn(3, 2).to(device),)
    yield padded, (None,)
    yield draw, (torch.randn(3, 2).to(device),)
    yield with_fallback, (torch.randn(3, 2).to(device),)
