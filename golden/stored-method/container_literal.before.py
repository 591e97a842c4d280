import torch
from torch import nn


class Tasks(nn.Module):
    def __init__(self, width, gain=2.0):
        super().__init__()
        self.depth = nn.Linear(width, 1)
        self.label = nn.Linear(width, 3)
        # In the order of the paper.
        self.heads = {
            "depth": self._depth,  # metres
            "label": lambda h: gain * self.label(h),
            "raw": torch.relu,
        }
        self.steps = (self._depth, torch.tanh)

    def _depth(self, h):
        return self.depth(h).exp()

    def forward(self, h):
        outputs = {task: head(h) for task, head in self.heads.items()}
        for step in self.steps:
            h = step(h)
        return outputs, h


# ---- calls ----
from tests.support.replica import replica


def calls(device):
    x = torch.randn(2, 4).to(device)
    yield replica(Tasks(4), device), (x,)
