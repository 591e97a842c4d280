# line 8: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `image.device`
# line 9: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `image.device`
# line 10: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `image.device`
# line 16: hardcoded-device (fixed, safe): this tensor's device is fixed; with the input or the module on another, this raises "Expected all tensors to be on the same device": put it on `image.device`

import torch
import torch.nn.functional as F

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def sharpen(image):
    kernel = torch.tensor([[[-1.0, 3.0, -1.0]]]).to(image.device)
    noise = torch.randn(image.size()).to(image.device, non_blocking=True)
    return F.conv1d(image + noise, kernel) + torch.ones(1, device=image.device)


def masked(image):
    keep = torch.ones(image.size(-1))
    if torch.cuda.is_available():
        keep = keep.to(image.device)
    return image * keep
