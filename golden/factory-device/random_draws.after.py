# line 5: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `points.device`
# line 6: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `points.device`
# line 7: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `points.device`
# line 11: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `points.device`

import torch


def jitter(points, generator):
    shift = torch.randn(points.size(), generator=generator).to(points.device)
    spread = torch.empty(points.size()).uniform_(0.9, 1.1).to(points.device)
    return points * spread + shift + torch.rand(3).double().to(points.device)


def probe(points):
    nudge = torch.randn(points.size()).to(points.device).requires_grad_()
    (points * nudge).sum().backward()
    return nudge.grad
