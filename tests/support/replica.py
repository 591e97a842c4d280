"""What `nn.DataParallel` would run, on any machine."""

import importlib
from contextlib import contextmanager
from unittest import mock

import torch

from rewriter.verify.pretend import CURRENT, PretendDevices

# `torch.nn.parallel.replicate` names the function, which hides its module.
_replicate = importlib.import_module("torch.nn.parallel.replicate")


def replica(module, device):
    """The copy of `module` that runs on `device`. For a GPU, `module` itself goes to `cuda:0`."""
    device = torch.device(device)
    module.to(CURRENT if device.type == "cuda" else device)

    def broadcast(tensors, devices, detach=False):
        # Even on the module's own device, a copy is a plain tensor and not a parameter.
        return [[(t.detach() if detach else t.view_as(t)).to(device) for t in tensors]]

    with mock.patch.object(_replicate, "_broadcast_coalesced_reshape", broadcast):
        return _replicate.replicate(module, [device.index or 0])[0]


@contextmanager
def pretend_gpus():
    """A machine with two GPUs, of which `cuda:0` is the current one."""
    answers = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: 0}
    with mock.patch.multiple(torch.cuda, **answers), PretendDevices():
        yield
