# line 20: stored-method (fixed, safe): `self.forward` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 28: stored-method (fixed, safe): `self.forward` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch.nn.functional as F
from torch import nn


class Fusable(nn.Module):
    _forward_choice = "default"

    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, width)

    def _forward_default(self, x):
        """The training form."""
        return self.first(x) + self.second(x)

    def forward_fused(self, x, *, relu=False):
        y = F.linear(x, self.first.weight + self.second.weight)
        return y.relu() if relu else y

    def fuse(self):
        self.__dict__.pop("forward", None)
        self._forward_choice = "fused"
        return self

    def forward(self, *args, **kwargs):
        if self._forward_choice == "fused":
            return self.forward_fused(*args, **kwargs)
        else:
            return self._forward_default(*args, **kwargs)


class Scaled(nn.Linear):
    _forward_choice = "default"

    def __init__(self, width, halve):
        super().__init__(width, width)
        if halve:
            self._forward_choice = "halve"

    def forward(self, *args, **kwargs):
        if self._forward_choice == "halve":
            return self._forward_halve(*args, **kwargs)
        else:
            return super().forward(*args, **kwargs)

    def _forward_halve(self, x):
        return F.linear(x, self.weight / 2)
