# line 9: stored-method (fixed, safe): `self.join` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Join(nn.Module):
    def __init__(self, width, add):
        super().__init__()
        self._join_choice = "kept for the logs"
        self.layer = nn.Linear(width, width)
        self._join_choice_2 = "add" if add else "add_2"

    def add(self, a):
        return a + self.layer(a)

    def _add(self, a):
        return a - self.layer(a)

    def forward(self, a):
        if self._join_choice_2 == "add":
            joined = self.add(a)
        else:
            joined = self._add(a)
        return joined, self._join_choice
