# line 17: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `sound.device`
# line 17: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `sound.device`
# line 24: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `rgb.device`
# line 43: tensor-attribute (fixed, safe): this attribute stays where it was made; with its module on another device, this raises "Expected all tensors to be on the same device": put it on `sound.device`

import torch
import torch.nn.functional as F
from torch import nn


def ramp(size):
    return torch.linspace(0, 1, size)


class Fade(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = ramp(3)
        self.low, self.high = torch.zeros(3), torch.ones(3)

    def forward(self, sound):
        return torch.clamp(sound, self.low.to(sound.device), self.high.to(sound.device)) * self.gain.to(sound.device)


class Luma(nn.Module):
    WEIGHTS = torch.tensor([0.3, 0.6, 0.1])

    def forward(self, rgb):
        return (rgb.movedim(0, -1) * self.WEIGHTS.to(rgb.device)).sum(-1)


class Tint(nn.Module):
    COLOUR = torch.tensor([1.0, 0.9, 0.8])

    def forward(self, rgb):
        return rgb.relu() * self.COLOUR


class Dim(Tint):
    COLOUR = 0.5


class BoxFilter:
    def __init__(self, width):
        self.taps = torch.ones(1, 1, width) / width

    def __call__(self, sound):
        return F.conv1d(sound.unsqueeze(1), self.taps.to(sound.device))
