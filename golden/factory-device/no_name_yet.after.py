# line 5: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `scores.device`
# line 5: factory-device (skipped): it meets no tensor that follows the input or the module
# line 13: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `gains.device`
# line 13: factory-device (skipped): it is moved later
# line 20: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `rows.device`
# line 20: factory-device (skipped): it is moved later
# line 26: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `signal.device`
# line 26: factory-device (skipped): it is needed on the CPU

import torch


def future(size):
    return torch.ones(size, size).triu(1).bool()


def attend(scores):
    return scores.masked_fill(future(scores.size(-1)).to(scores.device), -1e4).softmax(-1)


def scaled(count, gains=None):
    levels = torch.arange(count) + 1.0
    if gains is not None:
        return levels.to(gains.device) * gains.float()
    return levels


def centred(rows):
    offset = torch.linspace(0, 1, 3)
    rows = torch.stack(rows)
    return rows - (offset * 2).to(rows.device)


def with_axis(signal):
    axis = torch.linspace(0, 1, signal.size(0))
    return signal * axis.to(signal.device), axis.numpy().sum()
