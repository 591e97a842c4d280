# line 8: tensor-loop (fixed, unsafe): this loop takes one item at a time, where tensor operations can take all; the fix asserts `isinstance(gains, torch.Tensor) and gains.ndim == 1`

# unsafe
import torch


def scale_rows(x, gains):
    rows, columns = x.shape
    assert isinstance(gains, torch.Tensor) and gains.ndim == 1
    out = (x * gains[:rows, None].to(x.device)).to(x.dtype)
    return out
