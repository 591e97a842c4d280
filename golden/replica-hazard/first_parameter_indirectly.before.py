import torch
from torch import nn


def device_of(module):
    """Where a module lives."""
    return next(module.parameters()).device


class Memory(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cell = nn.RNNCell(width, width)

    def blank(self, batch):
        return torch.zeros(batch, 4, device=device_of(self))

    def forward(self, x, state):
        return self.cell(x, state)


class Reader(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.memory = Memory(width)

    def forward(self, x):
        first = next(self.parameters(), None)
        offset = torch.ones(4, device="cpu" if first is None else first.device)
        return self.memory(x, self.memory.blank(len(x))) + offset


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Reader(4), device), (x,)
    yield Reader(4).to(device), (x,)
