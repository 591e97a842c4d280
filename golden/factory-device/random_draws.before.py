import torch


def jitter(points, generator):
    shift = torch.randn(points.size(), generator=generator)
    spread = torch.empty(points.size()).uniform_(0.9, 1.1)
    return points * spread + shift + torch.rand(3).double()


def probe(points):
    nudge = torch.randn(points.size(), requires_grad=True)
    (points * nudge).sum().backward()
    return nudge.grad


# ---- calls ----
def calls(device):
    yield (lambda x: jitter(x, torch.Generator().manual_seed(1))), (torch.randn(2, 3).to(device),)
    yield probe, (torch.randn(2, 3).to(device),)
