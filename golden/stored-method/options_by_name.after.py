# line 9: stored-method (fixed, safe): `self.body` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 10: stored-method (fixed, safe): `self.extra` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Configurable(nn.Module):
    def __init__(self, width, deep, **overrides):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self._body_choice = "deep" if deep else "layer.forward"
        if deep:
            self._extra_choice = "deep"
        else:
            self.extra = None
        for name, value in overrides.items():
            setattr(self, name, value)

    def extra(self, x):
        return self._deep(x)

    def body(self, *args, **kwargs):
        if self._body_choice == "deep":
            return self._deep(*args, **kwargs)
        else:
            return self.layer.forward(*args, **kwargs)

    def _deep(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        if self.extra is not None:
            x = self.extra(x)
        return self.body(x)
