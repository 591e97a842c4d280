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


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield adds_to_the_callers_tensor, (normal(5), torch.zeros((), device=device))
    for function in (view_kept_in_a_tuple, changes_only_a_copy, read_again_in_an_inner_loop):
        yield function, (normal(5, 3),)
    yield limit_that_the_body_writes, (torch.tensor([3, 0, 0, 0, 0], device=device),)
