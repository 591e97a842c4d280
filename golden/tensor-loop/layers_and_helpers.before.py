import torch
from torch import nn


def unit(v):
    return v / (v.norm() + 1e-6)


class Tagger(nn.Module):
    def __init__(self, width, tags):
        super().__init__()
        self.head = nn.Sequential(nn.Linear(width, tags), nn.Tanh())

    def forward(self, x):
        _, length, _ = x.shape
        outputs = []
        for t in range(length):
            outputs.append(self.head(x[:, t]))
        return torch.stack(outputs, dim=1)

    def directions(self, x):
        return torch.stack([unit(x[b]) for b in range(x.size(0))])


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    model = Tagger(3, 2).to(device)
    yield model, (normal(3, 3, 3),)
    yield model.directions, (normal(4, 2, 3),)
    yield model.directions, (normal(4),)
