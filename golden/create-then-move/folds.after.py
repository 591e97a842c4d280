# line 6: create-then-move (fixed, safe): this tensor is filled on the CPU and then copied: create it on `x.device`
# line 7: create-then-move (fixed, safe): this tensor is filled on the CPU and then copied: create it on `device`
# line 9: create-then-move (fixed, safe): this tensor is filled on the CPU and then copied: create it on `x.device`

# no fault: the old code gives the same, with a copy more.
import torch


def tables(x, device):
    mask = torch.ones(3, 3, device=x.device).tril().bool()
    steps = torch.arange(3, device=device).to(dtype=x.dtype)
    unit = (
        torch.eye(3, device=x.device)  # one for each row
        .unsqueeze(0)
    )
    return mask, steps, unit
