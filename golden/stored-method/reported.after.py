# line 9: stored-method (left, report): `self.inspected` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device". No fix is offered, as `customize` inspects it: record the choice as a string, and branch on it where the method is called
# line 10: stored-method (left, report): `self.replaced` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device". No fix is offered, as `customize` may assign a layer to it, which a method would hide: record the choice as a string, and branch on it where the method is called
# line 11: stored-method (left, report): `self.wrapped` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device". No fix is offered, as `torch.no_grad` wraps the method, and may keep state of its own: record the choice as a string, and branch on it where the method is called
# line 12: stored-method (left, report): `self.grown` holds methods bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device". No fix is offered, as `customize` may change it, or needs the object itself: keep the methods' names, and look them up with `getattr(self, name)`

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
