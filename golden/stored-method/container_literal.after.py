# line 12: stored-method (fixed, safe): `self.heads` holds methods bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 16: stored-method (fixed, safe): `self.steps` holds methods bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Tasks(nn.Module):
    def __init__(self, width, gain=2.0):
        super().__init__()
        self.depth = nn.Linear(width, 1)
        self.label = nn.Linear(width, 3)
        # In the order of the paper.
        self._heads_gain = gain

    @property
    def steps(self):
        return (self._depth, torch.tanh)

    @property
    def heads(self):
        return {
            "depth": self._depth,  # metres
            "label": lambda h: self._heads_gain * self.label(h),
            "raw": torch.relu,
        }

    def _depth(self, h):
        return self.depth(h).exp()

    def forward(self, h):
        outputs = {task: head(h) for task, head in self.heads.items()}
        for step in self.steps:
            h = step(h)
        return outputs, h
