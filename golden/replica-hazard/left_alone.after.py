# no findings

import torch
from torch import nn


class Sound(nn.Module):
    def __init__(self, teachers):
        super().__init__()
        self.teachers = list(teachers)
        self.activations = [nn.ReLU(), nn.Tanh()]
        self.blocks = [nn.Linear(4, 4)]
        self.blocks.append(nn.Linear(4, 4))
        self.blocks = nn.Sequential(*self.blocks)
        self.groups = [self.blocks]
        self.table = torch.arange(4.0)
        self.penalty = 0
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.table = self.table.to(x.device)
        self.seen += len(x)
        self.penalty = 0
        for activation in self.activations:
            x = activation(self.blocks(x))
            self.penalty += x.abs().mean()
        return sum(teacher(x) for teacher in self.teachers) + self.table

    def sample(self):
        return torch.zeros(4, device=next(self.parameters()).device)
