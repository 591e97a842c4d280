# line 7: tensor-loop (skipped): the loop stays: `seen` is changed in place, and other code may see it
# line 19: tensor-loop (skipped): the loop stays: `row` is changed in place, and other code may see it
# line 28: tensor-loop (skipped): the loop stays: `out[i][x[i] > 0].fill_(7)` may change only a copy
# line 39: tensor-loop (skipped): the loop stays: `state[i]` may read what another trip writes
# line 48: tensor-loop (skipped): the loop stays: the number of trips is not known before the loop starts

import torch


def adds_to_the_callers_tensor(x: torch.Tensor, seen: torch.Tensor):
    (n,) = x.shape
    out = torch.zeros_like(x)
    for i in range(n):
        seen += x[i]
        out[i] = 2 * x[i]
    return out


def view_kept_in_a_tuple(x: torch.Tensor):
    n, _ = x.shape
    out = torch.zeros_like(x)
    for i in range(n):
        row = 2 * x[i]
        pair = (row[:], 1)
        row += 1
        out[i] = pair[0] + row
    return out


def changes_only_a_copy(x: torch.Tensor):
    n, _ = x.shape
    out = x.clone()
    for i in range(n):
        out[i][x[i] > 0].fill_(7)
    return out


def read_again_in_an_inner_loop(x: torch.Tensor):
    n, m = x.shape
    state = x.new_zeros(n)
    out = torch.zeros_like(x)
    for i in range(n):
        out[i, 0] = state[i] + 1
        for j in range(1, m):
            out[i, j] = state[i] + 1
            state[i] += x[i, j]
    return out


def limit_that_the_body_writes(counts: torch.Tensor):
    (_,) = counts.shape
    out = counts.clone()
    i = 0
    while i < int(out[0]):
        out[i] = 1
        i += 1
    return out
