# no findings

import torch


def padded(x, **options):
    return torch.cat([x, torch.zeros(2, **options)])


def counted(x):
    return x + torch.arange(3.0, out=x.new_empty(3))


def shifted(x, torch):
    return x.float() + torch.ones(3)
