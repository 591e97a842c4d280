# line 6: factory-device (skipped): no name there is certain to be the tensor that it meets

import torch


def first_or_blank(rows):
    if not rows:
        return torch.zeros(3)
    return rows[0].float()
