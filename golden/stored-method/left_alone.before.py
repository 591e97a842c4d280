import torch
import torch.nn.functional as F
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Sound(nn.Module):
    def __init__(self, task, floor=0.1):
        super().__init__()
        self.floor = floor
        self.head_a = nn.Linear(4, 4)
        self.drop = nn.Dropout(0.0)
        self.head = getattr(self, "head_" + task)
        self.again = self.head_a
        self.reverse = Reverse.apply
        self.plain = F.gelu
        self.static = self.double
        self.stateless = self._clamp

    @staticmethod
    def double(x):
        return 2 * x

    def _clamp(self, x):
        return self.drop(x).clamp(min=self.floor)

    def forward(self, x):
        x = self.again(self.head(x))
        return self.stateless(self.static(self.plain(self.reverse(x))))


class Trainer:
    def __init__(self, model):
        self.model = model
        self.step = self._step

    def _step(self, x):
        return self.model(x)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Sound("a"), device), (x,)
    yield Trainer(Sound("a").to(device)).step, (x,)
