# line 6: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `image.device`
# line 7: factory-device (skipped): it meets other tensors only one number at a time, which works from the CPU

import torch


def spotlight(image):
    height, width = image.shape
    rows, columns = torch.meshgrid(torch.arange(height, device=image.device), torch.arange(width, device=image.device), indexing="ij")
    radius = torch.tensor(2.0)  # A 0-dim operand works from the CPU.
    beam = torch.exp(-(rows**2 + columns**2) / radius) + torch.eye(height, width, device=image.device)
    return image * beam
