# line 7: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def _modulate(x, gain, bias):
    n, c = x.shape[0], x.shape[1]
    y = torch.empty_like(x)
    shape = [n, c] + [1] * (x.dim() - 2)
    y[:] = gain.view(shape) * x + bias.view(shape)
    return y


def film(x, condition):
    n, c = x.size(0), x.size(1)
    gain = torch.sigmoid(condition[:, :c]).view(n, c).to(x.device)
    bias = torch.tanh(condition[:, c:]).view(n, c).to(x.device)
    return _modulate(x, gain, bias)
