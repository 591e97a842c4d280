import torch


def future(size):
    return torch.ones(size, size).triu(1).bool()


def attend(scores):
    return scores.masked_fill(future(scores.size(-1)), -1e4).softmax(-1)


def scaled(count, gains=None):
    levels = torch.arange(count) + 1.0
    if gains is not None:
        return levels * gains.float()
    return levels


def centred(rows):
    offset = torch.linspace(0, 1, 3)
    rows = torch.stack(rows)
    return rows - offset * 2


def with_axis(signal):
    axis = torch.linspace(0, 1, signal.size(0))
    return signal * axis, axis.numpy().sum()


# ---- calls ----
def calls(device):
    yield attend, (torch.randn(3, 3).to(device),)
    yield scaled, (3,)
    yield scaled, (3, torch.randn(3).to(device))
    yield centred, ([torch.randn(3).to(device), torch.randn(3).to(device)],)
    yield with_axis, (torch.randn(3).to(device),)
