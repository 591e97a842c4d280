"""A small module with three common faults. `make demo` prints the diff that fixes them."""

import torch
from torch import nn


class GatedMixer(nn.Module):
    def __init__(self, channels, gate="sigmoid"):
        super().__init__()
        self.mix = nn.Conv2d(channels, channels, 1)
        self.score = nn.Linear(channels, channels)
        if gate == "sigmoid":
            self.choose_gates = self.sigmoid_gate
        else:
            self.choose_gates = self.softmax_gate

    def sigmoid_gate(self, summary):
        return torch.sigmoid(self.score(summary))

    def softmax_gate(self, summary):
        return torch.softmax(self.score(summary), dim=1)

    def forward(self, x):
        batch, channels, height, width = x.shape
        gates = self.choose_gates(x.mean(dim=(2, 3)))
        fade = torch.linspace(1, 0, height).view(height, 1)
        return self.mix(x * gates.view(batch, channels, 1, 1) * fade)


def horizontal_edges(image: torch.Tensor) -> torch.Tensor:
    height, width = image.shape
    edges = torch.zeros_like(image)
    for row in range(height):
        for column in range(1, width - 1):
            # Central difference.
            edges[row, column] = (image[row, column + 1] - image[row, column - 1]) / 2
    return edges
