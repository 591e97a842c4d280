import torch
from torch import nn


def identity_for(matrix: torch.Tensor):
    return torch.eye(len(matrix), dtype=matrix.dtype)


def blend(mixer, signal: torch.Tensor):
    return mixer(signal, torch.tensor([0.25, 0.75], dtype=signal.dtype))


def delayed(tracks):
    shift = lambda t: torch.cat([torch.zeros(1, t.size(1)), t[:-1]])  # noqa: E731
    return [shift(track) for track in tracks]


def nearest(distances: torch.Tensor, count):
    # `topk` has no half-precision kernel on the CPU.
    if count == 0:
        return torch.empty(0, dtype=torch.long)
    return distances.topk(count).indices


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.position = nn.Linear(2, 2), nn.Embedding(9, 2)

    def forward(self, steps):
        return self.first(steps) + self.position(torch.arange(len(steps)))


# ---- calls ----
def calls(device):
    yield identity_for, (torch.randn(3, 3).to(device),)
    yield blend, (torch.mul, torch.randn(3, 2).to(device))
    yield delayed, ([torch.randn(3, 2).to(device)],)
    yield nearest, (torch.randn(3).to(device), 0)
    yield Tagger().to(device), (torch.randn(3, 2).to(device),)
