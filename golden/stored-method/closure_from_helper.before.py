from torch import nn


class Shifted(nn.Module):
    def __init__(self, width, offset: float):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.apply_shift = self._make_shift(2 * offset)

    def _make_shift(self, amount: float):
        def shift(x):
            """Shift after the layer."""
            return self.layer(x) + amount

        return shift

    def forward(self, x):
        return self.apply_shift(x)


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Shifted(4, 1.5), device), (x,)
