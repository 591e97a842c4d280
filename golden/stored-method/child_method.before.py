from torch import nn


class Encoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def embed(self, x):
        return self.layer(x)

    def forward(self, x):
        return self.embed(x).relu()


class Probe(nn.Module):
    def __init__(self, width, given):
        super().__init__()
        encoder = Encoder(width)
        self.encoder = encoder
        self.given = given
        self.embed = encoder.embed
        self.finish = self.given.forward

    def forward(self, x):
        return self.finish(self.embed(x)) + self.given(x)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Probe(4, nn.Linear(4, 4)), device), (x,)
