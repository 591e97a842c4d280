import torch
from torch import nn


class Matching(nn.Module):
    def forward(self, left, right):
        if left.size(0) < 2:
            return torch.tensor(0.0)
        criterion = nn.CrossEntropyLoss(weight=torch.ones(len(left)))
        return criterion(left @ right.t(), torch.arange(len(left)))


class Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape = x.shape
        return torch.where(x > 0, torch.ones(x.shape), -1.0)

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.full(ctx.shape, 0.5)


# ---- calls ----
def calls(device):
    for rows in (1, 3):
        yield Matching(), (torch.randn(rows, 2).to(device), torch.randn(rows, 2).to(device))
    yield Sign.apply, (torch.randn(3).to(device),)
