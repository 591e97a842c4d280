# line 13: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `self.rnn.weight_ih_l0.device`
# line 20: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `self.places.weight.device`
# line 30: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this makes the caller raise "Expected all tensors to be on the same device": put it on `self.cell.weight_ih.device`

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.rnn = nn.GRU(width, width)
        self.places = nn.Embedding(8, width)

    def _blank(self, rows):
        return torch.zeros(1, rows, self.width, device=self.rnn.weight_ih_l0.device)

    def forward(self, steps):
        out, _ = self.rnn(steps, self._blank(steps.size(1)))
        return out

    def position_codes(self, count):
        return self.places(torch.arange(count, device=self.places.weight.device))


class Decoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.cell = nn.GRUCell(width, width)

    def init_state(self, rows):
        return torch.zeros(rows, self.width, device=self.cell.weight_ih.device)

    def forward(self, step, state):
        return self.cell(step, state)
