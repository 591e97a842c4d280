# line 5: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this copies each stored value between devices, and the result or its backward pass can raise "Expected all tensors to be on the same device": put it on `left.device`
# line 12: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this copies it to the GPU at every use: put it on `scores.device`
# line 16: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "indices should be either on cpu or on the same device as the indexed tensor": put it on `scores.device`

import torch


def interleave(left, right):
    both = torch.zeros(left.size(0), 2, device=left.device)
    both[:, 0] = left
    both[:, 1] = right.float()
    return both


def pick(scores, choices):
    return scores[torch.arange(scores.size(0), device=scores.device), choices]


def hits(scores):
    marks = torch.zeros(scores.shape, device=scores.device)
    marks[scores > 0] = 1
    return marks
