"""Inputs for the golden cases."""

import torch


def normals(device):
    """Makes random tensors on a device. Floating ones require grad."""

    def normal(*shape, dtype=torch.float32):
        values = torch.randn(shape) * (1 if dtype.is_floating_point else 40)
        return values.to(device, dtype).requires_grad_(dtype.is_floating_point)

    return normal
