import torch
from torch import nn


class Reversal(torch.autograd.Function):
    def __init__(self):
        self.strength = 0.0

    def forward(self, x):
        return x.clone()

    def backward(self, grad):
        return -self.strength * grad


class Adversary(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.reversal = Reversal()

    def forward(self, x):
        self.calls += 1
        self.reversal.strength = min(self.calls / 100, 1.0)
        return self.reversal(x)


class Centred(nn.Module):
    def __init__(self, given):
        super().__init__()
        self.given = given
        self.layers = [nn.Linear(4, 4) for _ in range(2)]
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        x = self.given(x.to(next(self.parameters()).device))
        for layer in self.layers:
            x = layer(x)
        return x - self.mean


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield Centred(nn.Linear(4, 4)), (x.cpu(),)
