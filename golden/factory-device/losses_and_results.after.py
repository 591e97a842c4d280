# line 8: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this makes the caller raise "Expected all tensors to be on the same device": put it on `left.device`
# line 9: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `left.device`
# line 17: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `x.device`
# line 21: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `grad.device`

import torch
from torch import nn


class Matching(nn.Module):
    def forward(self, left, right):
        if left.size(0) < 2:
            return torch.tensor(0.0, device=left.device)
        criterion = nn.CrossEntropyLoss(weight=torch.ones(len(left), device=left.device))
        return criterion(left @ right.t(), torch.arange(len(left), device=left.device))


class Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape = x.shape
        return torch.where(x > 0, torch.ones(x.shape, device=x.device), -1.0)

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.full(ctx.shape, 0.5, device=grad.device)
