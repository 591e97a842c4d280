# line 9: replica-hazard (fixed, safe): replicas share `self.ends`, so under `nn.DataParallel` they use the original's weights and raise "Expected all tensors to be on the same device"
# line 16: replica-hazard (fixed, safe): replicas share `self.blocks`, so under `nn.DataParallel` they use the original's weights and raise "Expected all tensors to be on the same device"
# line 17: replica-hazard (fixed, safe): replicas share `self.heads`, so under `nn.DataParallel` they use the original's weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Tower(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.stem = nn.Linear(width, width)
        self.top = nn.Linear(width, width)
        blocks = []
        for i in range(depth):
            linear, norm = nn.Linear(width, width), nn.LayerNorm(width)
            setattr(self, f"linear{i}", linear)
            setattr(self, f"norm{i}", norm)
            blocks.append((f"linear{i}", f"norm{i}"))
        self._blocks_names = blocks
        self._heads_names = {}
        for task in ("a", "b"):
            self.add_module("head_" + task, nn.Linear(width, 1))
            self._heads_names[task] = "head_" + task

    @property
    def heads(self):
        return {key: getattr(self, name) for key, name in self._heads_names.items()}

    @property
    def blocks(self):
        return [
            (getattr(self, name_1), getattr(self, name_2))
            for (name_1, name_2) in self._blocks_names
        ]

    @property
    def ends(self):
        return [self.stem, self.top]

    def forward(self, x):
        x = self.ends[0](x)
        for linear, norm in self.blocks:
            x = norm(linear(x))
        return self.heads["b"](self.ends[-1](x))
