import torch
from torch import nn


class Placed(nn.Module):
    @property
    def device(self):
        return next(self.parameters()).device


class Stack(Placed):
    def __init__(self, width, depth):
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(depth):
            self.layers.append(nn.Linear(width, width))

    def forward(self, x):
        x = x.to(self.device)
        for layer in self.layers:
            x = layer(x)
        return x


class Headed(nn.Module):
    def __init__(self, backbone, width, normalize):
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=normalize)
        self.backbone = backbone
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        bias = torch.ones(2, device=next(self.parameters()).device)
        return self.head(self.backbone(self.norm(x))) + bias


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Stack(4, 2), device), (x,)
    yield Stack(4, 1).to(device), (x,)
    for normalize in (True, False):
        yield replica(Headed(nn.Identity(), 4, normalize), device), (x,)
