import torch

WORK = torch.promote_types(torch.half, torch.float)


class formats:
    wide = torch.float64


def widened(x, y):
    return x.to(formats.wide) * y.to(WORK) + y.sum(0)


# ---- calls ----
def calls(device):
    yield widened, (torch.randn(3).to(device), torch.randn(3).to(device))
