import torch


def row_spreads(x: torch.Tensor):
    rows, _ = x.shape
    spreads = []
    for i in range(rows):
        centred = x[i] - x[i].mean()
        spreads.append(centred.abs().sum())
    return torch.stack(spreads)


def picked_scores(scores: torch.Tensor, labels: torch.Tensor):
    count, _ = scores.shape
    (count,) = labels.shape
    scores = scores.log_softmax(1)
    return -sum(scores[i, labels[i]] for i in range(count))


def travelled(steps: torch.Tensor):
    length, _ = steps.shape
    path = torch.zeros_like(steps)
    position = 0
    for t in range(length):
        position = position + steps[t]
        path[t] = position
    return path


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    yield row_spreads, (normal(3, 3),)
    yield picked_scores, (normal(3, 4), torch.tensor([3, -1, 0], device=device))
    yield travelled, (normal(5, 2),)
    yield travelled, (normal(9, 2, dtype=torch.int8),)
