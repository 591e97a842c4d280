import torch


def skipped_mass(active: torch.Tensor, known: torch.Tensor, table: torch.Tensor):
    (rows,) = active.shape
    (_,) = known.shape
    columns, width = table.shape
    total = table.new_zeros(width)
    for i in range(rows):
        for j in range(columns):
            if active[i] > 0:
                if not known[j]:
                    total += table[j]
    return total


def last_weight(counts: torch.Tensor, weights: list[float]):
    (size,) = counts.shape
    return torch.stack([weights[-1] * counts[i] for i in range(size)])


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    active = torch.tensor([1, 0, 2, 3], device=device)
    known = torch.tensor([False, True, False], device=device)
    yield skipped_mass, (active, known, normal(3, 2))
    yield last_weight, (active, [0.5, 0.25])
