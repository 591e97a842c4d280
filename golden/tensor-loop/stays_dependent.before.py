import torch


def smooth(x):
    out = x.clone()
    for t in range(1, x.size(0)):
        out[t] = 0.5 * out[t - 1] + 0.5 * x[t]
    return out


def through_a_view(x):
    out = x.clone()
    flat = out.view(-1)
    for i in range(1, flat.size(0)):
        flat[i] = out.view(-1)[i - 1]
    return out


def may_overlap(target: torch.Tensor, source: torch.Tensor):
    for i in range(target.size(0)):
        target[i] = source[-1 - i]


def last_value(x):
    out = torch.zeros_like(x)
    for i in range(x.size(0)):
        doubled = 2 * x[i]
        out[i] = doubled
    return out, doubled


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    shared = normal(4) * 1
    yield may_overlap, (shared, shared)
    for function in (smooth, through_a_view, last_value):
        yield function, (normal(4),)
