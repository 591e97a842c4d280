# line 15: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration
# line 30: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises IndexError
# line 31: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration
# line 32: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration

import torch
from torch import nn


def mlp(width):
    return nn.Sequential(nn.Dropout(0.0), nn.Linear(width, width))


class Recurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    def initial(self, batch):
        weight = self.cell.weight_ih.data
        return weight.new_zeros(batch, 4)

    def forward(self, x):
        return self.cell(x, self.initial(len(x)))


class Prompted(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = mlp(width)
        self.inner = Recurrent(width)
        self.prompt = nn.Parameter(torch.randn(width))

    def forward(self, x):
        x = x.to(self.body[1].weight.dtype)
        ramp = torch.arange(4, device=self.inner.cell.weight_ih.device)
        return self.inner(self.body(x)) + ramp + self.prompt

    def size(self):
        return next(self.parameters()).numel()
