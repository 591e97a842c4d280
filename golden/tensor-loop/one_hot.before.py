import torch


def one_hot(labels, classes):
    encoded = torch.zeros(labels.shape[0], classes)
    for i in range(labels.shape[0]):
        encoded[i, labels[i]] = 1
    return encoded


# ---- calls ----
def calls(device):
    yield one_hot, (torch.tensor([2, 0, -1], device=device), 4)
    yield one_hot, (torch.tensor([[2, 1], [0, 0], [3, 1]], device=device), 4)
    yield one_hot, (torch.tensor([1, 1]).numpy(), 2)
    yield one_hot, (torch.zeros(0, dtype=torch.long), 3)
