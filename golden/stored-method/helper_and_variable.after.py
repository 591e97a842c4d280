# line 10: stored-method (fixed, safe): `self.finish` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 17: stored-method (fixed, safe): `self.smooth` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Smoother(nn.Module):
    def __init__(self, width, order, shift):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self._smooth_choice = self._pick(order)
        if shift:
            finish = "second"
        else:
            finish = "first"
        self._finish_choice = finish

    def _pick(self, order):
        if order == 1:
            return "first"
        if order == 2:
            return "second"
        raise ValueError(order)

    def _first(self, x):
        return self.layer(x)

    def _second(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        if self._smooth_choice == "first":
            x = self._first(x)
        else:
            x = self._second(x)
        if self._finish_choice == "second":
            x += self._second(x.detach().clone())
        else:
            x += self._first(x.detach().clone())
        return x
