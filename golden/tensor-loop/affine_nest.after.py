# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def standardize(table: torch.Tensor, centre: torch.Tensor, spread: torch.Tensor):
    rows, columns = table.shape
    # Centre first, so that large offsets cancel.
    offset = table - centre[:columns].to(table.device).reshape(columns)
    # never zero
    out = (offset / spread[:columns].to(table.device).reshape(columns)).to(table.dtype)
    return out
