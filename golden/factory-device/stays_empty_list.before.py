import torch


def first_or_blank(rows):
    if not rows:
        return torch.zeros(3)
    return rows[0].float()


# ---- calls ----
def calls(device):
    yield first_or_blank, ([],)
    yield first_or_blank, ([torch.randn(3).to(device)],)
