# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 15: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all
# line 22: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def interleave(real: torch.Tensor, imaginary: torch.Tensor):
    (count,) = real.shape
    packed = real.new_zeros(2 * count)
    packed[::2] = real
    packed[1::2] = imaginary[:count].reshape(count)
    return packed


def second_difference(x):
    out = torch.zeros_like(x)
    out[1:-1] = x[2:] - 2 * x[1:-1] + x[:-2]
    return out


def circular_lag(x):
    out = torch.zeros_like(x)
    out[:] = x[torch.arange(len(x), device=x.device) - 1]
    return out
