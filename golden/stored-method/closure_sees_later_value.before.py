import torch
from torch import nn


class Integrator(nn.Module):
    def __init__(self, width, step, squash):
        super().__init__()
        self.field = nn.Linear(width, width)

        def advance(state):
            return state + step * squash(self.field(state))

        self.advance = advance
        step = step / 2

    def forward(self, state):
        return self.advance(self.advance(state))


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Integrator(4, 0.5, torch.tanh), device), (x,)
    yield replica(Integrator(4, 0.5, nn.Tanh()), device), (x,)
