import numpy as np
import torch
from torch.autograd import Variable

TAPER = torch.tensor([0.5, 1.0, 0.5])


def score(signal):
    window = torch.from_numpy(np.hanning(signal.size(-1))).to(signal.dtype)
    gains = Variable(torch.FloatTensor([1, 2, 3]))
    loud = (signal > 0).type(torch.FloatTensor)
    steps = torch.arange(3).type(torch.DoubleTensor)
    return signal * window * gains * loud * TAPER + steps


# ---- calls ----
def calls(device):
    yield score, (torch.randn(2, 3).to(device),)
