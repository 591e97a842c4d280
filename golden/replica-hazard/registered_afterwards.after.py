# line 8: replica-hazard (fixed, safe): replicas share `self.heads`, so under `nn.DataParallel` they use the original's weights and raise "Expected all tensors to be on the same device"
# line 11: replica-hazard (fixed, safe): replicas share `self.layers`, so under `nn.DataParallel` they use the original's weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Heads(nn.Module):
    def __init__(self, width, count):
        super().__init__()
        heads = [nn.Linear(width, 2) for _ in range(count)]
        self._heads_names = []
        for i, head in enumerate(heads):
            self._heads_names.append("head_{}".format(i))
            self.add_module("head_{}".format(i), head)
        layers = []
        for _ in range(count):
            layers.append(nn.Linear(width, width))
        self.registered = nn.ModuleList(layers)

    @property
    def layers(self):
        return list(self.registered)

    @property
    def heads(self):
        return [getattr(self, name) for name in self._heads_names]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return torch.cat([head(x) for head in self.heads], 1)
