# line 12: stored-method (fixed, safe): `self.forward` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Split(nn.Module):
    """Applies a layer to the first half only."""

    __constants__ = ["_use_copy"]  # TorchScript compiles one branch.

    def __init__(self, width, copy):
        super().__init__()
        self.half_width = width // 2
        self.layer = nn.Linear(width // 2, width // 2)
        self._use_copy = True if copy else False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self._use_copy:
            return self.forward_copy(x)
        else:
            return self.forward_cat(x)

    def forward_copy(self, x: torch.Tensor) -> torch.Tensor:
        out = x.clone()
        out[:, : self.half_width] = self.layer(x[:, : self.half_width])
        return out

    def forward_cat(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.layer(x[:, : self.half_width]), x[:, self.half_width :]], 1)
