# line 10: stored-method (fixed, safe): `self.stages` holds methods bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 14: stored-method (fixed, safe): `self.losses` holds methods bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 17: stored-method (fixed, safe): `self.taps` holds methods bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

import torch
from torch import nn


class Pipeline(nn.Module):
    def __init__(self, width, normalize, losses):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self._stages_entries = ["_project"]
        if normalize:
            self._stages_entries.append("norm")
        self._stages_entries += [torch.tanh]
        self._losses_names = {name: "loss_" + name for name in losses}
        self._taps_entries = []
        for power in range(1, 3):
            self._taps_entries.append((power, lambda self, x, p=power: self.layer(x) ** p))

    @property
    def taps(self):
        return [(entry_1, entry_2.__get__(self)) for (entry_1, entry_2) in self._taps_entries]

    @property
    def losses(self):
        return {key: getattr(self, name) for key, name in self._losses_names.items()}

    @property
    def stages(self):
        return [
            getattr(self, entry) if isinstance(entry, str) else entry
            for entry in self._stages_entries
        ]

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
