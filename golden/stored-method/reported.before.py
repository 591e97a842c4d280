import torch
from torch import nn


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.inspected = self._run
        self.replaced = self._run
        self.wrapped = torch.no_grad()(self._run)
        self.grown = [self._run]

    def _run(self, x):
        return self.layer(x)

    def forward(self, x):
        return self.inspected(x) + self.replaced(x) + self.wrapped(x) + self.grown[-1](x)


def customize(model):
    model.replaced = nn.Identity()
    model.grown.append(torch.relu)
    return model.inspected.__name__


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    model = Named().to(device)
    yield customize, (model,)
    yield model, (x,)
