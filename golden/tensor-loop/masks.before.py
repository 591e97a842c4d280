import torch


def padding_mask(lengths: torch.Tensor, longest: int):
    mask = torch.ones(len(lengths), longest, dtype=torch.bool, device=lengths.device)
    for b in range(len(lengths)):
        mask[b, : lengths[b]] = False
    return mask


def band(size: int, reach: int):
    allowed = torch.zeros(size, size)
    for i in range(size):
        for j in range(size):
            if abs(i - j) <= reach:
                allowed[i, j] = 1
    return allowed


# ---- calls ----
def calls(device):
    yield padding_mask, (torch.tensor([0, 2, 9, -1], device=device), 4)
    yield band, (5, 1)
    yield band, (0, 1)
