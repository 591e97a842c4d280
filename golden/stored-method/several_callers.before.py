import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self, width, leaky):
        super().__init__()
        self.inner = nn.Linear(width, width)
        self.update = self._leaky if leaky else self._plain

    def _plain(self, state: torch.Tensor, gain: float = 1.0) -> torch.Tensor:
        return gain * self.inner(state).tanh()

    def _leaky(self, state: torch.Tensor, gain: float = 1.0) -> torch.Tensor:
        return 0.5 * (state + self._plain(state, gain))

    def forward(self, state):
        return torch.stack([self.update(state, gain=g) for g in (1.0, 2.0)]).sum(0)

    def twice(self, state):
        return self.update(self.update(state))


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for leaky in (True, False):
        yield replica(Cell(4, leaky), device), (x,)
        yield replica(Cell(4, leaky), device).twice, (x,)
