import torch


def count_columns(grid: torch.Tensor, columns: torch.Tensor):
    (count,) = columns.shape
    _, _ = grid.shape
    hits = torch.zeros_like(grid)
    for i in range(count):
        hits[..., columns[i]] += 1
    return hits


def pick_rows(table: torch.Tensor, rows: torch.Tensor):
    _, width = table.shape
    (count,) = rows.shape
    picked = table.new_zeros(count, width)
    for i in range(count):
        picked[i] = table[rows[i]]
    return picked


def number_rows(grid: torch.Tensor, columns: torch.Tensor):
    height, _ = grid.shape
    marked = torch.zeros_like(grid)
    for i in range(height):
        marked[i, columns] = i
    return marked


def first_column(values: torch.Tensor):
    (size,) = values.shape
    flat = values.new_zeros(size * size)
    for i in range(size):
        flat[i * size] = values[i]
    return flat


# ---- calls ----
from tests.support.inputs import normals


def calls(device):
    normal = normals(device)
    indices = torch.tensor([0, 0, 1, 2, 2], device=device)
    yield count_columns, (normal(3, 3), indices)
    yield pick_rows, (normal(3, 2), indices)
    yield pick_rows, (normal(3, 2), torch.tensor([], device=device))
    yield number_rows, (normal(5, 3), indices[1:3])
    yield first_column, (normal(5),)
    yield first_column, (normal(0),)
