# line 8: tensor-loop (skipped): the loop stays: `torch.rand` draws random numbers, and a batch draws others
# line 16: tensor-loop (skipped): the loop stays: it can stop early
# line 27: tensor-loop (skipped): the loop stays: the layer `self.norm` may keep state, draw random numbers or change its input
# line 32: tensor-loop (skipped): the loop stays: `loss_list` may be a list; annotate it as a tensor if it is one

import torch
from torch import nn


def jitter(x):
    out = torch.zeros_like(x)
    for i in range(x.size(0)):
        out[i] = x[i] + torch.rand(())
    return out


def until_negative(x):
    out = torch.zeros_like(x)
    for i in range(x.size(0)):
        if x[i] < 0:
            break
        out[i] = x[i]
    return out


class Frames(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)

    def forward(self, x):
        return torch.stack([self.norm(x[t]) for t in range(x.size(0))])


def total_loss(loss_list):
    total = torch.zeros(())
    for loss in loss_list:
        total = total + loss.mean()
    return total
