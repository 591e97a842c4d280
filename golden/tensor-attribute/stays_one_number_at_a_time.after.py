# line 11: tensor-attribute (skipped): it meets no tensor that follows the input or the module

import torch
from torch import nn


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.floors = torch.tensor([0.1, 0.2])

    def lift(self, gains, x, level):
        gains = self.floors[level] + gains
        return torch.stack([x[row].abs() * gains[row, 0] for row in range(x.size(0))])
