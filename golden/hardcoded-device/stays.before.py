import torch
from torch import nn

DEVICE = "cpu" if torch.cuda.device_count() == 0 else "cuda:0"


class TwoStages(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.dev0, self.dev1 = first, second
        self.lower = nn.Linear(3, 3).to(first)
        self.upper = nn.Linear(3, 3).to(second)

    def forward(self, x):
        hidden = self.lower(x.to(self.dev0)).to(self.dev1)
        return self.upper(hidden + torch.ones(3, device=self.dev1))


def error(guess, truth):
    guess, truth = guess.to(DEVICE), truth.to(DEVICE)
    return (guess - truth).abs() * torch.ones(3, device=DEVICE)


def shifted(x, device):
    return x.float() + torch.ones(3, device=device)


def scaled(gain):
    return torch.ones(3, device=DEVICE) * gain.float()


# ---- calls ----
def calls(device):
    yield TwoStages("cpu", device), (torch.randn(2, 3),)
    yield error, (torch.randn(3), torch.randn(3).to(device))
    yield shifted, (torch.randn(3).to(device), device)
    yield scaled, (torch.tensor(2.0),)
