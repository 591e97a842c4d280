# line 8: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration
# line 33: replica-hazard (fixed, safe): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration

import torch
from torch import nn


class Placed(nn.Module):
    @property
    def device(self):
        return self.layers[0].weight.device


class Stack(Placed):
    def __init__(self, width, depth):
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(depth):
            self.layers.append(nn.Linear(width, width))

    def forward(self, x):
        x = x.to(self.device)
        for layer in self.layers:
            x = layer(x)
        return x


class Headed(nn.Module):
    def __init__(self, backbone, width, normalize):
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=normalize)
        self.backbone = backbone
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        bias = torch.ones(2, device=self.head.weight.device)
        return self.head(self.backbone(self.norm(x))) + bias
