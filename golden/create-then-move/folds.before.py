# no fault: the old code gives the same, with a copy more.
import torch


def tables(x, device):
    mask = torch.ones(3, 3).tril().bool().to(x.device)
    steps = torch.arange(3).to(device=device, dtype=x.dtype, non_blocking=True)
    unit = (
        torch.eye(3)  # one for each row
        .unsqueeze(0)
        .to(x.device)
    )
    return mask, steps, unit


# ---- calls ----
def calls(device):
    yield tables, (torch.randn(3).double().to(device), device)
