import torch
from torch import nn


class Wrapper(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        ramp = torch.arange(x.size(-1), device=next(self.parameters()).device)
        return self.body(x + ramp)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Wrapper(nn.Linear(4, 4)), device), (x,)
    yield Wrapper(nn.Linear(4, 4)).to(device), (x,)
