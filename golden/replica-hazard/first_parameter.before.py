import torch
from torch import nn


def mlp(width):
    return nn.Sequential(nn.Dropout(0.0), nn.Linear(width, width))


class Recurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    def initial(self, batch):
        weight = next(self.parameters()).data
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
        x = x.to(list(self.body.parameters())[0].dtype)
        ramp = torch.arange(4, device=next(iter(self.inner.parameters())).device)
        return self.inner(self.body(x)) + ramp + next(self.parameters())

    def size(self):
        return next(self.parameters()).numel()


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Recurrent(4), device), (x,)
    yield replica(Prompted(4), device), (x,)
    yield Prompted(4).to(device), (x,)
