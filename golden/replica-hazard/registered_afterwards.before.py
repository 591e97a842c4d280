import torch
from torch import nn


class Heads(nn.Module):
    def __init__(self, width, count):
        super().__init__()
        self.heads = [nn.Linear(width, 2) for _ in range(count)]
        for i, head in enumerate(self.heads):
            self.add_module("head_{}".format(i), head)
        self.layers = []
        for _ in range(count):
            self.layers.append(nn.Linear(width, width))
        self.registered = nn.ModuleList(self.layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return torch.cat([head(x) for head in self.heads], 1)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Heads(4, 2), device), (x,)
