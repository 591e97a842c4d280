import torch


def floor(x):
    return torch.maximum(x, torch.tensor(0.1))


def flags(classes):
    marks = torch.zeros(classes.size(0), 4)
    for row in range(classes.size(0)):
        marks[row, classes[row]] = 1
    return marks


def reverse(x, lengths):
    order = torch.arange(x.size(0) - 1, -1, -1)
    return x[order], lengths[order]


def alternate(x):
    chosen = torch.arange(0, x.size(0), 2)
    return x[chosen], chosen


def named(x, names):
    order = torch.arange(x.size(0))
    return x[order], [names[i] for i in order]


# ---- calls ----
def calls(device):
    yield floor, (torch.randn(3).to(device),)
    yield flags, (torch.tensor([1, 3]).to(device),)
    yield reverse, (torch.randn(3).to(device), torch.tensor([3, 2, 1]))
    yield alternate, (torch.randn(3).to(device),)
    yield named, (torch.randn(2).to(device), ["a", "b"])
