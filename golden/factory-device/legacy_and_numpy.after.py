# line 9: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `signal.device`
# line 10: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `signal.device`
# line 11: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `signal.device`
# line 12: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `signal.device`
# line 13: factory-device (fixed, safe): this tensor is made on the CPU; with the input or the module on a GPU, this raises "Expected all tensors to be on the same device": put it on `signal.device`

import numpy as np
import torch
from torch.autograd import Variable

TAPER = torch.tensor([0.5, 1.0, 0.5])


def score(signal):
    window = torch.from_numpy(np.hanning(signal.size(-1))).to(signal.device, signal.dtype)
    gains = Variable(torch.FloatTensor([1, 2, 3]).to(signal.device))
    loud = (signal > 0).float()
    steps = torch.arange(3).to(signal.device).double()
    return signal * window * gains * loud * TAPER.to(signal.device) + steps
