from torch import nn


class Text(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def encode(self, x):
        return self.layer(x)


class Matcher(nn.Module):
    def __init__(self, text, width):
        super().__init__()
        self.text = text
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.encode = text.encode
        self.last = self.blocks[-1].forward

    def forward(self, x):
        return self.last(self.encode(x))


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Matcher(Text(4), 4), device), (x,)
