import torch


def shares(size: int):
    whole = torch.zeros(size, dtype=torch.long)
    for i in range(size):
        whole[i] = 49 / (i + 1)
    return whole


def add_counts(totals: torch.Tensor, counts: torch.Tensor):
    (size,) = counts.shape
    (_,) = totals.shape
    updated = totals.clone()
    for i in range(size):
        updated[i] += counts[i].item()
    return updated


def mask_scores(scores: torch.Tensor):
    (size,) = scores.shape
    logits = torch.zeros(size, device=scores.device)
    for i in range(size):
        logits[i] = scores[i] if scores[i] > 0 else -1e9
    return logits


def half_product(a: torch.Tensor, b: torch.Tensor):
    rows, inner = a.shape
    _, columns = b.shape
    out = torch.zeros(rows, columns, dtype=torch.half, device=a.device)
    for i in range(rows):
        for j in range(columns):
            for k in range(inner):
                out[i, j] += a[i, k] * b[k, j]
    return out


def repeated_product(a: torch.Tensor, b: torch.Tensor, repeats: int):
    (rows,) = a.shape
    (columns,) = b.shape
    out = torch.zeros(rows, device=a.device)
    for i in range(rows):
        for j in range(columns):
            for _ in range(repeats):
                out[i] += a[i] * b[j]
    return out


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    counts = torch.arange(6, device=device)
    ones = torch.ones(3, 3, device=device)
    yield shares, (50,)
    yield add_counts, (counts, counts * 2)
    yield mask_scores, (normal(8).half(),)
    yield half_product, (ones * 2**20, ones / 2**20)
    yield repeated_product, (normal(5), normal(4), 3)
