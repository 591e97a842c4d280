# line 5: factory-device (fixed, guarded): this tensor is made on the CPU; with the input or the module on a GPU, this raises "indices should be either on cpu or on the same device as the indexed tensor": put it on `labels.device if isinstance(labels, torch.Tensor) else None` (a `Tensor` annotation would allow `.device`)
# line 9: factory-device (skipped): it meets no tensor that follows the input or the module

import torch


def one_hot(labels, classes):
    return torch.eye(classes, device=labels.device if isinstance(labels, torch.Tensor) else None)[labels]


def ramp(gain):
    return torch.arange(3) * gain
