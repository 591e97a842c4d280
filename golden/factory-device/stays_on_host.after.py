# line 7: factory-device (skipped): it is needed on the CPU
# line 12: factory-device (skipped): it is needed on the CPU
# line 19: factory-device (skipped): it is needed on the CPU
# line 25: factory-device (skipped): it works from the CPU, and may be kept there on purpose
# line 33: factory-device (skipped): it is the target of an explicit copy

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence


def packed(steps):
    lengths = torch.full((steps.size(1),), steps.size(0))
    return pack_padded_sequence(steps, lengths).data


def peaks(signal):
    found = torch.zeros(signal.size(0))
    for row in range(signal.size(0)):
        found[row] = signal[row].max()
    return np.median(found.numpy())


def collect(signal):
    kept = torch.zeros(signal.size())
    kept[:] = signal.cpu()
    return kept


def history(state):
    seen = torch.zeros(2, state.size(0))
    for step in range(2):
        state = state * 2
        seen[step] = state.detach()
    return seen


def snapshot(state):
    return torch.empty(state.size()).copy_(state)


class Windows(torch.utils.data.Dataset):
    def padded(self, row):
        return torch.cat([row, torch.zeros(2)])
