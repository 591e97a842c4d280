from torch import nn


class Residual(nn.Module):
    def __init__(self, width, style, scale=0.5):
        super().__init__()
        body = nn.Linear(width, width)
        self.body = body
        if style == "scaled":
            self.branch = lambda x: scale * body(x)
        elif style == "twice":
            self.branch = lambda x: self.body(
                self.body(x)  # shared weights
            )
        else:
            self.branch = lambda x: x
        self.out = lambda x, power=2: self.body(x) ** power

    def forward(self, x):
        return self.out(x + self.branch(x))


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for style in ("scaled", "twice", "skip"):
        yield replica(Residual(4, style), device), (x,)
