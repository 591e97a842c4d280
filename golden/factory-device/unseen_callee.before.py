import torch
from torch import nn


class Wrapped(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x, torch.ones(x.size()))

    def packed(self, x):
        return self.inner(x, torch.full((x.size(1),), x.size(0))).data


def through(function, x):
    return function(x, torch.ones(x.size()))


# ---- calls ----
def calls(device):
    x = torch.randn(2, 3).to(device)
    yield Wrapped(torch.add), (x,)
    yield Wrapped(nn.utils.rnn.pack_padded_sequence).packed, (x,)
    yield (lambda x: through(lambda x, ones: x * ones.numpy().sum().item(), x)), (x,)
