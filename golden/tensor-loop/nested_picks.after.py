# line 9: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 19: tensor-loop (fixed, safe): this comprehension takes one item at a time, where tensor operations can take all

import torch


def skipped_mass(active: torch.Tensor, known: torch.Tensor, table: torch.Tensor):
    (rows,) = active.shape
    (_,) = known.shape
    columns, width = table.shape
    total = table.new_zeros(width)
    if rows > 0 and columns > 0:
        j = (~known[:columns].to(active.device).bool()).nonzero()[:, 0]
        table_part = table[j.to(total.device)][:, None]
        table_part = table_part.expand(-1, int((active > 0).sum()), -1)
        total += table_part.sum((0, 1), dtype=table.dtype)
    return total


def last_weight(counts: torch.Tensor, weights: list[float]):
    (size,) = counts.shape
    return weights[-1] * counts
