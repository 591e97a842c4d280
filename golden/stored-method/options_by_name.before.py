import torch
from torch import nn


class Configurable(nn.Module):
    def __init__(self, width, deep, **overrides):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.body = self._deep if deep else self.layer.forward
        self.extra = self._deep if deep else None
        for name, value in overrides.items():
            setattr(self, name, value)

    def _deep(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        if self.extra is not None:
            x = self.extra(x)
        return self.body(x)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for deep in (True, False):
        yield replica(Configurable(4, deep), device), (x,)
    yield replica(Configurable(4, True, body=torch.sin, extra=None), device), (x,)
