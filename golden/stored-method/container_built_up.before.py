import torch
from torch import nn


class Pipeline(nn.Module):
    def __init__(self, width, normalize, losses):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.stages = [self._project]
        if normalize:
            self.stages.append(self.norm)
        self.stages += [torch.tanh]
        self.losses = {name: getattr(self, "loss_" + name) for name in losses}
        self.taps = []
        for power in range(1, 3):
            self.taps.append((power, lambda x, p=power: self.layer(x) ** p))

    def _project(self, x):
        return self.layer(x)

    def loss_l1(self, x):
        return self.layer(x).abs().mean()

    def loss_l2(self, x):
        return self.layer(x).square().mean()

    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
        total = sum(loss(x) for loss in self.losses.values())
        return total + sum(tap(x) / power for power, tap in self.taps)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Pipeline(4, True, iter(["l1", "l2"])), device), (x,)
    yield replica(Pipeline(4, False, ["l2"]), device), (x,)
