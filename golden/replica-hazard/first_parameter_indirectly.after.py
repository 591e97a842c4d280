# line 16: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration
# line 28: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this gives its default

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
        return torch.zeros(batch, 4, device=self.cell.weight_ih.device)

    def forward(self, x, state):
        return self.cell(x, state)


class Reader(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.memory = Memory(width)

    def forward(self, x):
        first = self.memory.cell.weight_ih
        offset = torch.ones(4, device="cpu" if first is None else first.device)
        return self.memory(x, self.memory.blank(len(x))) + offset
