import torch
from torch import nn


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.randn(2, 3))
        self.cell = nn.LSTM(3, 3)
        self.state = self.blank()

    def blank(self):
        return torch.zeros(1, 3), torch.zeros(1, 3)

    def grow(self, count):
        wider = torch.zeros(count, 3)
        wider[:2] = self.rows.data
        self.rows = nn.Parameter(wider)

    def penalty(self):
        total = torch.zeros(1)
        for weight in self.parameters():
            total += weight.abs().sum()
        return total

    def forward(self, steps):
        self.state = self.blank()
        return self.cell(steps + self.rows.sum(0), self.state)[0]


# ---- calls ----
def calls(device):
    table = Table().to(device)
    yield table.penalty, ()
    yield (lambda x: (table.grow(4), table(x))), (torch.randn(2, 3).to(device),)
