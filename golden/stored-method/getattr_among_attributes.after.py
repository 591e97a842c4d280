# line 9: stored-method (fixed, safe): `self.pool_fn` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 10: stored-method (fixed, safe): `self.finish` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Readout(nn.Module):
    def __init__(self, width, how, pool_size):
        super().__init__()
        self.pool_size = pool_size
        self._proj = nn.Linear(width, width)
        self._pool_fn_choice = "pool_%s" % how
        self._finish_choice = "_" + how

    def pool_top(self, x):
        return self._proj(x).topk(self.pool_size).values

    def _top(self, x):
        return x + self._proj.bias[0]

    def forward(self, x):
        return getattr(self, self._finish_choice)(getattr(self, self._pool_fn_choice)(x))
