from torch import nn


class Smoother(nn.Module):
    def __init__(self, width, order, shift):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.smooth = self._pick(order)
        if shift:
            finish = self._second
        else:
            finish = self._first
        self.finish = finish

    def _pick(self, order):
        if order == 1:
            return self._first
        if order == 2:
            return self._second
        raise ValueError(order)

    def _first(self, x):
        return self.layer(x)

    def _second(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        x = self.smooth(x)
        x += self.finish(x.detach().clone())
        return x


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for order, shift in ((1, True), (2, False)):
        yield replica(Smoother(4, order, shift), device), (x,)
