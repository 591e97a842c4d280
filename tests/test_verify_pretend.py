"""Pretend devices against what CUDA does. With a GPU, the same tables run on it."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from rewriter.verify.pretend import PretendDevices
from tests.support.replica import pretend_gpus, replica

ON_GPU = [
    "gpu + gpu",
    "gpu * host[0]",
    "host[0] * gpu",
    "gpu[1:].data",
    "gpu[index]",
    "gpu.new_zeros(2)",
    "torch.zeros_like(gpu)",
    "torch.arange(3, device=gpu.device)",
    "torch.as_tensor([1], device='cuda')",
    "host.to(gpu)",
    "host.type_as(gpu)",
    "host.type(gpu.type())",
    "gpu.to(torch.float64)",
    "gpu.max(0).indices",
    "torch.vmap(lambda v: v * host[0].to(v.device))(gpu)",
    "nn.Linear(3, 2).cuda()(gpu)",
    "copy.deepcopy(nn.Linear(3, 2).to('cuda')).weight",
    "nn.LSTM(1, 2).cuda()(pack(gpu.view(1, 3, 1), [2], True))[0].data",
]
ON_HOST = [
    "gpu.cpu()",
    "host.expand_as(gpu)",
    "host[index.cuda()[0]]",
    "host.copy_(gpu)",
    "torch.zeros(index.cuda()[1])",
    "torch.tensor([gpu[0], gpu[1]])",
    "torch.zeros_like(gpu, device='cpu')",
    "gpu.type(torch.FloatTensor)",
    "(host.cuda(), host)[1]",
    "(host.__setitem__(slice(None), gpu), host)[1]",
    "pack(gpu.view(1, 3, 1), [2], True).batch_sizes",
]
RAISES = [
    "gpu + host",
    "gpu + host[:1]",
    "host * gpu[0]",
    "gpu @ host",
    "host[0].add_(gpu[0])",
    "torch.stack([gpu[0], host[0]])",
    "host[index.cuda()]",
    "gpu.gather(0, index)",
    "gpu.__setitem__(index, host[:2])",
    "gpu.numpy()",
    "nn.Linear(3, 2)(gpu)",
    "torch.rand(2, device='cuda', generator=torch.Generator())",
    "pack(gpu.view(1, 3, 1), index.cuda()[1:], True)",
]


@pytest.fixture(params=[PretendDevices, pytest.param(nullcontext, marks=pytest.mark.gpu)])
def evaluate(request):
    with request.param():
        names = {"torch": torch, "nn": nn, "copy": copy, "pack": nn.utils.rnn.pack_padded_sequence}
        names.update(gpu=torch.ones(3).cuda(), host=torch.ones(3), index=torch.tensor([0, 2]))
        yield lambda expression: eval(expression, names)


@pytest.mark.parametrize("expression", ON_GPU)
def test_result_is_on_the_gpu(evaluate, expression):
    assert evaluate(expression).device == torch.device("cuda:0")


@pytest.mark.parametrize("expression", ON_HOST)
def test_result_is_on_the_host(evaluate, expression):
    assert evaluate(expression).device == torch.device("cpu")


@pytest.mark.parametrize("expression", RAISES)
def test_mixing_raises(evaluate, expression):
    with pytest.raises((RuntimeError, TypeError), match=r"device|CPU"):
        evaluate(expression)


def test_two_gpus_do_not_mix_even_as_scalars():
    with PretendDevices(), pytest.raises(RuntimeError, match="cuda:1 and cuda:0"):
        torch.ones(2, device="cuda:1") * torch.ones(()).cuda()


def test_replica_has_copies_that_lead_back_to_the_original():
    with pretend_gpus():
        original = nn.Linear(2, 1)
        second = replica(original, "cuda:1")
        second(torch.ones(2, device="cuda:1")).backward()
        assert (original.weight.device.index, second.weight.device.index) == (0, 1)
        assert list(second.parameters()) == []
        assert original.weight.grad.tolist() == [[1, 1]]
