import torch


def one_hot(labels, classes):
    return torch.eye(classes)[labels]


def ramp(gain):
    return torch.arange(3) * gain


# ---- calls ----
def calls(device):
    yield one_hot, (torch.tensor([2, 0]).to(device), 3)
    yield one_hot, ([2, 0], 3)
    yield ramp, (0.5,)
