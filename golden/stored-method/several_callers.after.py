# line 9: stored-method (fixed, safe): `self.update` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self, width, leaky):
        super().__init__()
        self.inner = nn.Linear(width, width)
        self._update_choice = "leaky" if leaky else "plain"

    def update(self, state: torch.Tensor, gain: float = 1.0) -> torch.Tensor:
        if self._update_choice == "leaky":
            return self._leaky(state, gain)
        else:
            return self._plain(state, gain)

    def _plain(self, state: torch.Tensor, gain: float = 1.0) -> torch.Tensor:
        return gain * self.inner(state).tanh()

    def _leaky(self, state: torch.Tensor, gain: float = 1.0) -> torch.Tensor:
        return 0.5 * (state + self._plain(state, gain))

    def forward(self, state):
        return torch.stack([self.update(state, gain=g) for g in (1.0, 2.0)]).sum(0)

    def twice(self, state):
        return self.update(self.update(state))
