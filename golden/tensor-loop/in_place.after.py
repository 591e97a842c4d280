# line 5: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def halve_odd_rows(x):
    x[1::2] *= 0.5
