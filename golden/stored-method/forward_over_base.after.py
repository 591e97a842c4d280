# line 17: stored-method (fixed, safe): `self.forward` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Plain(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def forward(self, x):
        return self.layer(x)


class Skipping(Plain):
    _forward_choice = "default"

    def __init__(self, width, skip):
        super().__init__(width)
        if skip:
            self._forward_choice = "with_skip"

    def forward(self, x):
        if self._forward_choice == "with_skip":
            return self._with_skip(x)
        else:
            return super().forward(x)

    def _with_skip(self, x):
        return x + super().forward(x)
