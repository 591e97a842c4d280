# line 11: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration

import torch
from torch import nn


class Wrapper(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        ramp = torch.arange(x.size(-1), device=x.device)
        return self.body(x + ramp)
