import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.rnn = nn.GRU(width, width)
        self.places = nn.Embedding(8, width)

    def _blank(self, rows):
        return torch.zeros(1, rows, self.width)

    def forward(self, steps):
        out, _ = self.rnn(steps, self._blank(steps.size(1)))
        return out

    def position_codes(self, count):
        return self.places(torch.arange(count))


class Decoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.cell = nn.GRUCell(width, width)

    def init_state(self, rows):
        return torch.zeros(rows, self.width)

    def forward(self, step, state):
        return self.cell(step, state)


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    yield replica(Tagger(3), device), (torch.randn(4, 2, 3).to(device),)
    yield Tagger(3).to(device).position_codes, (5,)
    decoder = Decoder(3).to(device)
    yield (lambda step: decoder(step, decoder.init_state(2))), (torch.randn(2, 3).to(device),)
