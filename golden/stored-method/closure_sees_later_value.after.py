# line 13: stored-method (fixed, safe): `self.advance` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Integrator(nn.Module):
    def __init__(self, width, step, squash):
        super().__init__()
        self.field = nn.Linear(width, width)

        def advance(self, state):
            return state + step * squash(self.field(state))

        self._advance_function = advance
        step = step / 2

    def advance(self, state):
        return self._advance_function(self, state)

    def forward(self, state):
        return self.advance(self.advance(state))
