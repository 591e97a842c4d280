# line 10: stored-method (fixed, safe): `self.branch` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 17: stored-method (fixed, safe): `self.out` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Residual(nn.Module):
    def __init__(self, width, style, scale=0.5):
        super().__init__()
        body = nn.Linear(width, width)
        self.body = body
        if style == "scaled":
            self._branch_scale = scale
            self._branch_choice = "scaled"
        elif style == "twice":
            self._branch_choice = "twice"
        else:
            self._branch_choice = "plain"

    def _branch_scaled(self, x):
        return self._branch_scale * self.body(x)

    def _branch_twice(self, x):
        return self.body(
            self.body(x)  # shared weights
        )

    def _branch_plain(self, x):
        return x

    def out(self, x, power=2):
        return self.body(x) ** power

    def forward(self, x):
        if self._branch_choice == "scaled":
            return self.out(x + self._branch_scaled(x))
        elif self._branch_choice == "twice":
            return self.out(x + self._branch_twice(x))
        else:
            return self.out(x + self._branch_plain(x))
