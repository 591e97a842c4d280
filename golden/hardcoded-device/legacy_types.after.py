# line 7: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `scores.device`
# line 8: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `scores.device`
# line 12: hardcoded-device (skipped): it meets no tensor that follows the input or the module

import torch

Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor


def weighted(scores):
    positive = (scores > 0).float()
    return scores.abs() * positive * torch.FloatTensor([1, 2, 3]).to(scores.device)


def count_positive(scores):
    return int((scores > 0).type(Tensor).sum())
