# line 11: stored-method (fixed, safe): `self.score` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
import torch.nn.functional as F
from torch import nn


class Head(nn.Module):
    def __init__(self, width, kind):
        super().__init__()
        self.proj = nn.Linear(width, width)
        kinds = {
            'linear': 'linear',  # cheapest
            'cosine': 'cosine',
            'none': 'tanh',
        }
        if kind not in kinds:
            raise ValueError(f'choose from {sorted(kinds)}')
        self._score_choice = kinds[kind]

    def _score_cosine(self, h):
        return F.normalize(self.proj(h))

    def _linear(self, h):
        return self.proj(h)

    def forward(self, h):
        if self._score_choice == 'linear':
            return self._linear(h)
        elif self._score_choice == 'cosine':
            return self._score_cosine(h)
        else:
            return torch.tanh(h)
