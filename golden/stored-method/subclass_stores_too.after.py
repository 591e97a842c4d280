# line 8: stored-method (fixed, safe): `self.run` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 24: stored-method (fixed, safe): `self.run` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Base(nn.Module):
    def __init__(self, width, deep):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self._run_choice = "deep" if deep else "shallow"

    def run(self, x):
        if self._run_choice == "deep":
            return self._deep(x)
        else:
            return self._shallow(x)

    def _shallow(self, x):
        return self.layer(x)

    def _deep(self, x):
        return self.layer(self.layer(x))

    def forward(self, x):
        return self.run(x)


class WithSkip(Base):
    _with_skip_run_choice = "default"

    def __init__(self, width, deep, skip):
        super().__init__(width, deep)
        if skip:
            self._with_skip_run_choice = "skip"

    def run(self, x):
        if self._with_skip_run_choice == "skip":
            return self._skip(x)
        else:
            return super().run(x)

    def _skip(self, x):
        return x + self.layer(x)
