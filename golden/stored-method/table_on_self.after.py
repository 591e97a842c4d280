# line 8: stored-method (fixed, safe): `self.score` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Head(nn.Module):
    def __init__(self, width, kind):
        super().__init__()
        self.proj = nn.Linear(width, width)
        self._kinds = dict(plain="plain", squared="squared")
        self._score_choice = self._kinds.get(kind, "plain")

    def _plain(self, h):
        return self.proj(h)

    def _squared(self, h):
        return self.proj(h) ** 2

    def forward(self, h):
        if self._score_choice == "plain":
            return self._plain(h)
        else:
            return self._squared(h)
