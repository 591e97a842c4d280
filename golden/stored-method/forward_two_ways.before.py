import torch
from torch import nn


class Split(nn.Module):
    """Applies a layer to the first half only."""

    def __init__(self, width, copy):
        super().__init__()
        self.half_width = width // 2
        self.layer = nn.Linear(width // 2, width // 2)
        self.forward = self.forward_copy if copy else self.forward_cat

    def forward_copy(self, x: torch.Tensor) -> torch.Tensor:
        out = x.clone()
        out[:, : self.half_width] = self.layer(x[:, : self.half_width])
        return out

    def forward_cat(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.layer(x[:, : self.half_width]), x[:, self.half_width :]], 1)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for copy in (True, False):
        yield replica(Split(4, copy), device), (x,)
