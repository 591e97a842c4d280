# line 6: tensor-loop (fixed, safe): this loop takes one item at a time, where tensor operations can take all

import torch


def one_hot(labels, classes):
    encoded = torch.zeros(labels.shape[0], classes)
    if labels.shape[0] > 0:
        labels_tensor = torch.as_tensor(labels, device=encoded.device)
        shape = [labels.shape[0]] + [1] * (labels_tensor.dim() - 1)
        encoded[torch.arange(labels.shape[0]).view(shape), labels_tensor] = 1
    return encoded
