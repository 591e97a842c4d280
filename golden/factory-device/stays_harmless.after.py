# line 5: factory-device (skipped): it meets other tensors only one number at a time, which works from the CPU
# line 9: factory-device (skipped): it meets no tensor that follows the input or the module
# line 16: factory-device (skipped): it goes to code that cannot be followed
# line 21: factory-device (skipped): it is returned
# line 26: factory-device (skipped): it is read into Python

import torch


def floor(x):
    return torch.maximum(x, torch.tensor(0.1))


def flags(classes):
    marks = torch.zeros(classes.size(0), 4)
    for row in range(classes.size(0)):
        marks[row, classes[row]] = 1
    return marks


def reverse(x, lengths):
    order = torch.arange(x.size(0) - 1, -1, -1)
    return x[order], lengths[order]


def alternate(x):
    chosen = torch.arange(0, x.size(0), 2)
    return x[chosen], chosen


def named(x, names):
    order = torch.arange(x.size(0))
    return x[order], [names[i] for i in order]
