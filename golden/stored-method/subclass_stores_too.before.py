from torch import nn


class Base(nn.Module):
    def __init__(self, width, deep):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.run = self._deep if deep else self._shallow

    def _shallow(self, x):
        return self.layer(x)

    def _deep(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        return self.run(x)


class WithSkip(Base):
    def __init__(self, width, deep, skip):
        super().__init__(width, deep)
        if skip:
            self.run = self._skip

    def _skip(self, x):
        return x + self.layer(x)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Base(4, True), device), (x,)
    for deep, skip in ((True, True), (True, False), (False, False)):
        yield replica(WithSkip(4, deep, skip), device), (x,)
