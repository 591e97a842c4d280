# line 9: stored-method (fixed, safe): `self.process` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Chunked(nn.Module):
    def __init__(self, width, wide):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self._process_choice = "wide" if wide else "narrow"

    def process(self, x):
        if self._process_choice == "wide":
            return self._wide(x)
        else:
            return self._narrow(x)

    def _narrow(self, x):
        return self.layer(x)

    def _wide(self, x):
        return self.layer(x).repeat(1, 2)

    def forward(self, x):
        return torch.cat(list(map(self.process, x.split(1))))
