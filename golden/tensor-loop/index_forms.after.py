# line 9: tensor-loop (skipped): the loop stays: `hits[..., columns[i]] += 1` adds at repeated indices, after a slice
# line 17: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 26: tensor-loop (skipped): the loop stays: the rank of an index in `marked[i, columns] = i` is not known; an annotation, an assert or unpacking a shape can show more
# line 33: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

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
    if count > 0:
        picked[:] = table[rows.to(table.device)]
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
    if size > 0:
        flat[::size] = values
    return flat
