# line 15: stored-method (fixed, safe): `self.soft` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 17: stored-method (fixed, safe): `self.value` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from functools import partial

import torch.nn.functional as F
from torch import nn


def project(layer, x, scale=1.0):
    return layer(x) * scale


class Attend(nn.Module):
    def __init__(self, width, temperature, shared):
        super().__init__()
        self.query = nn.Linear(width, width)
        self._soft_temperature = (temperature,)
        if shared:
            self._value_scale = width**-0.5
            self._value_choice = "shared"
        else:
            self._value_choice = "linear"

    def _weights(self, x, temperature, dim):
        return (self.query(x) / temperature).softmax(dim)

    def forward(self, x):
        rows = self._weights(x, temperature=self._soft_temperature[0], dim=-1)
        columns = self._weights(x, dim=0, temperature=self._soft_temperature[0])
        if self._value_choice == "shared":
            return rows * columns * project(self.query, x, scale=self._value_scale)
        else:
            return rows * columns * F.linear(x, weight=self.query.weight)
