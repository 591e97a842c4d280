# line 14: stored-method (fixed, safe): `self.distort` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
import torch.nn.functional as F
from torch import nn


class Noisy(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self._distort_choice = None

    def _call_distort(self, *args, **kwargs):
        if self._distort_choice is None:
            raise TypeError("distort is None")
        elif self._distort_choice == "amplify":
            return self._amplify(*args, **kwargs)
        else:
            return F.hardtanh(*args, **kwargs)

    def use(self, name):
        if name == "gain":
            self._distort_choice = "amplify"
        elif name == "clip":
            self._distort_choice = "hardtanh"
        else:
            self._distort_choice = None
        return self

    def _amplify(self, x):
        return x * self.gain

    def forward(self, x):
        return self._call_distort(x) if self._distort_choice else x
