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


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield jitter, (normal(3),)
    yield until_negative, (normal(5),)
    yield Frames().to(device), (normal(3, 4, 2),)
    yield total_loss, ([normal(2), normal(3)],)
