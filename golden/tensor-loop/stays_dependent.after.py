# line 7: tensor-loop (skipped): the loop stays: `out[t - 1]` may read what another trip writes
# line 15: tensor-loop (skipped): the loop stays: `flat` is written, and may share memory with `out`
# line 21: tensor-loop (skipped): the loop stays: `target` is written, and may share memory with `source`
# line 26: tensor-loop (skipped): the loop stays: `doubled` is read after its loop, where only its last value is left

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
