from torch import nn


class Critic(nn.Module):
    def __init__(self, width, bounded):
        super().__init__()
        self.layer = nn.Linear(width, 1)
        self.set_bounded(bounded)

    def set_bounded(self, bounded):
        self.value = self._bounded if bounded else self._free

    def _free(self, x):
        return self.layer(x)

    def _bounded(self, x):
        return self.layer(x).tanh()

    def forward(self, x):
        return self.value(x)


def advantage(critic, x):
    return critic.value(x) - critic.value(x).mean()


def silence(critic):
    critic.value = lambda x: x[:, :1] * 0
    return critic


# ---- calls ----
import torch

from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield advantage, (replica(Critic(4, True), device), x)
    yield replica(silence(Critic(4, True)), device), (x,)
    restored = silence(Critic(4, True))
    restored.set_bounded(False)
    yield replica(restored, device), (x,)
