# line 5: factory-device (skipped): it is moved later
# line 10: factory-device (skipped): it is moved later

import torch


def decayed(scores):
    decay = torch.arange(scores.size(-1), dtype=torch.float64).mul(-0.1).exp()
    return scores * decay.to(scores)


def shifted(scores):
    offset = torch.ones(scores.size(-1))
    if scores.is_cuda:
        offset = offset.to(scores.device)
    return scores + offset
