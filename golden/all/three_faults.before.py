import torch
from torch import nn


class Expert(nn.Module):
    def __init__(self, width, squash=True):
        super().__init__()
        self.inner = nn.Linear(width, 2 * width)
        self.project = self.squashed if squash else self.plain

    def squashed(self, x):
        return torch.tanh(self.inner(x))

    def plain(self, x):
        return self.inner(x)

    def forward(self, x):
        batch, width = x.shape
        both = self.project(x).view(batch, 2 * width)
        gains = torch.zeros(batch, width)
        for k in range(width):
            gains[:, k] = both[:, 2 * k] - both[:, 2 * k + 1]
        return x * gains


# ---- calls ----
from tests.support.inputs import normals
from tests.support.replica import replica


def calls(device):
    normal = normals(device)
    for squash in (True, False):
        yield replica(Expert(3, squash), device), (normal(3, 3),)
