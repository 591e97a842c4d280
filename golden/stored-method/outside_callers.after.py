# line 11: stored-method (fixed, safe): `self.value` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Critic(nn.Module):
    def __init__(self, width, bounded):
        super().__init__()
        self.layer = nn.Linear(width, 1)
        self.set_bounded(bounded)

    def set_bounded(self, bounded):
        self.__dict__.pop("value", None)
        self._value_choice = "bounded" if bounded else "free"

    def value(self, x):
        if self._value_choice == "bounded":
            return self._bounded(x)
        else:
            return self._free(x)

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
