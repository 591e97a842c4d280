# line 20: replica-hazard (left, report): all replicas share the one `autograd.Function` instance in `self.reversal`: old torch raises "arguments are located on different GPUs" in the backward pass, and current torch "Legacy autograd function with non-static forward method is deprecated". Make `forward` and `backward` static methods, and call `.apply` on the class, with the settings as arguments
# line 23: replica-hazard (left, report): `self.calls` is rebound on a replica, which `nn.DataParallel` discards, so with no error it never changes. Update it outside `forward`, or keep it in a buffer and update that in place
# line 32: replica-hazard (left, unsafe): the weights in `self.layers` are not registered, so they are not trained, saved, moved or replicated, and on a GPU the module raises "Expected all tensors to be on the same device". Use `nn.ModuleList`, which adds keys that older checkpoints lack
# line 36: replica-hazard (left, unsafe): `self.mean` is rebound on a replica, which `nn.DataParallel` discards, so with no error it never changes. Update the buffer in place, which keeps its shape and passes no gradient on
# line 37: replica-hazard (left, report): a replica lists no parameters, so under `nn.DataParallel` this raises StopIteration. No fix is offered, as the source does not show a weight that every instance has: take the device and dtype from the input, or from a weight by its name

import torch
from torch import nn


class Reversal(torch.autograd.Function):
    def __init__(self):
        self.strength = 0.0

    def forward(self, x):
        return x.clone()

    def backward(self, grad):
        return -self.strength * grad


class Adversary(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.reversal = Reversal()

    def forward(self, x):
        self.calls += 1
        self.reversal.strength = min(self.calls / 100, 1.0)
        return self.reversal(x)


class Centred(nn.Module):
    def __init__(self, given):
        super().__init__()
        self.given = given
        self.layers = [nn.Linear(4, 4) for _ in range(2)]
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        x = self.given(x.to(next(self.parameters()).device))
        for layer in self.layers:
            x = layer(x)
        return x - self.mean
