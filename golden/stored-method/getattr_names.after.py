# line 9: stored-method (fixed, safe): `self.reduce` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 10: stored-method (fixed, safe): `self.after` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Pool(nn.Module):
    def __init__(self, width, how, after="halve"):
        super().__init__()
        self.key = nn.Linear(width, width)
        name = f"_by_{how}"
        self._reduce_choice = name if hasattr(self, name) else "_by_mean"
        self._after_choice = after

    def _by_mean(self, x):
        return self.key(x).mean(0)

    def _by_sum(self, x):
        return self.key(x).sum(0)

    def halve(self, x):
        return self.key(x) / 2

    def forward(self, x):
        return getattr(self, self._after_choice)(getattr(self, self._reduce_choice)(x))


class TopPool(Pool):
    def _by_top(self, x):
        return self.key(x).amax(0)
