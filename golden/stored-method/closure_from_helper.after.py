# line 15: stored-method (fixed, safe): `self.apply_shift` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Shifted(nn.Module):
    def __init__(self, width, offset: float):
        super().__init__()
        self.layer = nn.Linear(width, width)
        self._apply_shift_choice = self._make_shift(2 * offset)

    def apply_shift(self, x):
        """Shift after the layer."""
        return self.layer(x) + self._apply_shift_amount

    def _make_shift(self, amount: float):
        self._apply_shift_amount = amount
        return "shift"

    def forward(self, x):
        return self.apply_shift(x)
