# line 18: stored-method (fixed, safe): `self.encode` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 19: stored-method (fixed, safe): `self.last` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Text(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def encode(self, x):
        return self.layer(x)


class Matcher(nn.Module):
    def __init__(self, text, width):
        super().__init__()
        self.text = text
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def forward(self, x):
        return self.blocks[-1].forward(self.text.encode(x))
