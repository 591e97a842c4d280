import torch


def interleave(left, right):
    both = torch.zeros(left.size(0), 2)
    both[:, 0] = left
    both[:, 1] = right.float()
    return both


def pick(scores, choices):
    return scores[torch.arange(scores.size(0)), choices]


def hits(scores):
    marks = torch.zeros(scores.shape)
    marks[scores > 0] = 1
    return marks


# ---- calls ----
def calls(device):
    yield interleave, (torch.randn(3).to(device).requires_grad_(), torch.randn(3).to(device))
    yield pick, (torch.randn(2, 3).to(device), torch.tensor([2, 0]).to(device))
    yield hits, (torch.randn(2, 3).to(device),)
