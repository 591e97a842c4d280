import torch
import torch.nn.functional as F
from torch import nn


class Head(nn.Module):
    def __init__(self, width, kind):
        super().__init__()
        self.proj = nn.Linear(width, width)
        kinds = {
            'linear': self._linear,  # cheapest
            'cosine': lambda h: F.normalize(self.proj(h)),
            'none': torch.tanh,
        }
        if kind not in kinds:
            raise ValueError(f'choose from {sorted(kinds)}')
        self.score = kinds[kind]

    def _linear(self, h):
        return self.proj(h)

    def forward(self, h):
        return self.score(h)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    for kind in ("linear", "cosine", "none"):
        yield replica(Head(4, kind), device), (x,)
