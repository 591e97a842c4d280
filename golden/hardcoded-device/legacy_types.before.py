import torch

Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor


def weighted(scores):
    positive = (scores > 0).type(Tensor)
    return scores.abs() * positive * Tensor([1, 2, 3])


def count_positive(scores):
    return int((scores > 0).type(Tensor).sum())


# ---- calls ----
def calls(device):
    yield weighted, (torch.randn(2, 3).to(device),)
    yield count_positive, (torch.randn(2, 3).to(device),)
