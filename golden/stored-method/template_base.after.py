# line 14: stored-method (fixed, safe): `self.step` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 15: stored-method (fixed, safe): `self.undo` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Base(nn.Module):
    def forward(self, x):
        return self.step(x).relu()


class Dense(Base):
    def __init__(self, width, twice):
        super().__init__()
        self.layer = nn.Linear(width, width)
        if twice:
            self._step_choice = "twice"
        else:
            self._step_choice = "once"

    def step(self, x):
        if self._step_choice == "twice":
            return self._twice(x)
        else:
            return self._once(x)

    def _once(self, x):
        return self.layer(x)

    def _twice(self, x):
        return self._once(self.layer(x))
