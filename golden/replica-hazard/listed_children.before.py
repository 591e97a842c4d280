from torch import nn


class Tower(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.stem = nn.Linear(width, width)
        self.top = nn.Linear(width, width)
        self.ends = [self.stem, self.top]
        blocks = []
        for i in range(depth):
            linear, norm = nn.Linear(width, width), nn.LayerNorm(width)
            setattr(self, f"linear{i}", linear)
            setattr(self, f"norm{i}", norm)
            blocks.append((linear, norm))
        self.blocks = blocks
        self.heads = {}
        for task in ("a", "b"):
            self.add_module("head_" + task, nn.Linear(width, 1))
            self.heads[task] = getattr(self, "head_" + task)

    def forward(self, x):
        x = self.ends[0](x)
        for linear, norm in self.blocks:
            x = norm(linear(x))
        return self.heads["b"](self.ends[-1](x))


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for depth in (0, 2):
        yield replica(Tower(4, depth), device), (x,)
