from functools import partial

import torch.nn.functional as F
from torch import nn


def project(layer, x, scale=1.0):
    return layer(x) * scale


class Attend(nn.Module):
    def __init__(self, width, temperature, shared):
        super().__init__()
        self.query = nn.Linear(width, width)
        self.soft = partial(self._weights, temperature=temperature, dim=-1)
        if shared:
            self.value = partial(project, self.query, scale=width**-0.5)
        else:
            self.value = partial(F.linear, weight=self.query.weight)

    def _weights(self, x, temperature, dim):
        return (self.query(x) / temperature).softmax(dim)

    def forward(self, x):
        rows = self.soft(x)
        columns = self.soft(x, dim=0)
        return rows * columns * self.value(x)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Attend(4, 2.0, True), device), (x,)
    yield replica(Attend(4, 0.5, False), device), (x,)
