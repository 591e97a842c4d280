import torch


def decayed(scores):
    decay = torch.arange(scores.size(-1), dtype=torch.float64).mul(-0.1).exp()
    return scores * decay.to(scores)


def shifted(scores):
    offset = torch.ones(scores.size(-1))
    if scores.is_cuda:
        offset = offset.to(scores.device)
    return scores + offset


# ---- calls ----
def calls(device):
    yield decayed, (torch.randn(2, 3).to(device),)
    yield shifted, (torch.randn(2, 3).to(device),)
