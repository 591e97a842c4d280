import torch
from torch import nn


class Timed(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.offsets = torch.linspace(0, 1, 8)
        self.rates = 0.9 ** torch.arange(width)
        self.bins = torch.tensor([0, 1])
        self.filters = [torch.ones(width), torch.zeros(width)]

    def forward(self, x):
        return x + self.offsets[: x.size(-1)]

    def rotate(self, x):
        return x * torch.outer(torch.arange(x.size(0)), self.rates).cos()

    def bucket(self, x):
        return torch.bucketize(x.long(), self.bins), self.bins.numpy().max()

    def filtered(self, x):
        return [x.float() * kernel for kernel in self.filters]


# ---- calls ----
def calls(device):
    x = torch.randn(2, 3).to(device)
    model = Timed(3).to(device)
    for method in (model, model.rotate, model.bucket, model.filtered):
        yield method, (x,)
    yield Timed(3).to(device).bfloat16(), (x.bfloat16(),)
