"""The guards of `replica-hazard`, and faults that no single call shows."""

import textwrap

import pytest
import torch

from rewriter.rules import Grade
from tests.support.loader import load
from tests.support.mend import mend
from tests.support.replica import pretend_gpus, replica

RULE = "replica-hazard"


def net(constructor, forward, after=""):
    return f"""\
from collections import OrderedDict
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, given=None, n=2):
        super().__init__()
{textwrap.indent(constructor, " " * 8)}

    def forward(self, x):
{textwrap.indent(forward, " " * 8)}

{after}
"""


@pytest.mark.parametrize(
    "constructor",
    [
        "self.a = nn.Conv1d(1, 1, 1)\nself.b = nn.Linear(1, 1)",
        "self.a = nn.Linear(1, 1)\nself.b = nn.Parameter(torch.ones(1))",
        "self.register_buffer('c', torch.ones(1))\nself.d = nn.Dropout()\nself.a = nn.LSTM(1, 1)",
        "self.register_parameter('p', nn.Parameter(torch.ones(1)))",
        "self.a = nn.BatchNorm1d(2)",
        "self.a = nn.MultiheadAttention(2, 1)",
        "self.a = nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 2, batch_first=True), 1)",
        "self.a = nn.Embedding.from_pretrained(torch.ones(2, 2))",
        "self.a = nn.Sequential(nn.Flatten(), nn.Sequential(nn.ReLU(), nn.PReLU()))",
        "self.a = nn.Sequential(OrderedDict([('r', nn.ReLU()), ('l', nn.Linear(1, 1))]))",
        "self.a = nn.ModuleDict({'x': nn.GRU(1, 1), 'y': nn.Linear(1, 1)})",
        "self.a = nn.ModuleList([nn.Linear(1, 1) for _ in range(n)])",
        "self.a = nn.ParameterList([nn.Parameter(torch.ones(1))])",
        "parts = [nn.Linear(1, 1)]\nparts += [nn.ReLU()] * n\nself.a = nn.Sequential(*parts)",
        "parts = []\nfor _ in range(n):\n    parts += [nn.Linear(1, 1), nn.ReLU()]\n"
        "parts.append(nn.Linear(1, 1))\nself.a = nn.Sequential(*parts)",
    ],
)
def test_the_named_weight_is_the_first_parameter(constructor):
    after = mend(net(constructor, "return next(self.parameters())"), RULE).after.text
    model = load(after).Net()
    assert model(None) is next(model.parameters())
    assert torch.equal(replica(model, "cpu")(None), next(model.parameters()))


@pytest.mark.parametrize(
    ("constructor", "read", "after"),
    [
        ("self.a = given", "device", ""),
        ("self.a = nn.LayerNorm(2, elementwise_affine=n)", "device", ""),
        ("if n:\n    self.a = nn.Linear(1, 1)", "device", ""),
        ("self.a = nn.Linear(1, 1)\nnn.utils.weight_norm(self.a)", "device", ""),
        ("self.a = nn.Linear(1, 1)", "device", "def strip(m):\n    m.a = nn.Identity()"),
        ("self.a = given\nself.b = nn.Linear(1, 1)", "shape", ""),
        ("self.a = given\nself.a(1)\nself.b = nn.Linear(1, 1)", "dtype", ""),
        ("self.a = given.to('cuda:1')\nself.b = nn.Linear(1, 1)", "device", ""),
        ("self.a = nn.ModuleList(nn.Linear(1, 1) for _ in range(n))\nself.b = given", "device", ""),
        ("p = [nn.Linear(1, 1)]\np.insert(0, nn.ReLU())\nself.a = nn.Sequential(*p)", "device", ""),
    ],
)
def test_no_weight_is_named_that_may_be_missing_or_differ(constructor, read, after):
    outcome = mend(net(constructor, f"return next(self.parameters()).{read}", after), RULE)
    assert not outcome.fixed
    assert "StopIteration" in outcome.unfixed[0][1].message


@pytest.mark.parametrize(
    ("constructor", "reason"),
    [
        (
            "self.all = []\nfor i in range(n):\n"
            "    self.a = nn.Linear(1, 1)\n    self.all.append(self.a)",
            "replaces `a`",
        ),
        (
            "self.all = []\nfor i in range(n):\n    a = nn.Linear(1, 1)\n"
            "    self.add_module('a', a)\n    self.all.append(a)",
            "one name",
        ),
        (
            "self.all = []\nfor i in range(n):\n    a = nn.Linear(1, 1)\n"
            "    self.add_module(str(i), a)\n    i += 1\n    self.all.append(a)",
            "cannot be repeated",
        ),
        ("self.a = nn.Linear(1, 1)\nself.all = [self.a]\nself.all.pop()", "may change it"),
        (
            "self.all = [nn.Linear(1, 1)]\nself.held = nn.ModuleList(self.all)\n"
            "self.held.append(given)",
            "changes the layers",
        ),
        (
            "self.all = [nn.Linear(1, 1)]\nself.held = nn.ModuleList(self.all)\n"
            "self.all.append(given)",
            "grows",
        ),
    ],
)
def test_a_list_that_names_cannot_stand_for_is_reported(constructor, reason):
    outcome = mend(net(constructor, "return [layer(x) for layer in self.all]"), RULE)
    assert not outcome.fixed
    assert reason in outcome.unfixed[0][1].message


@pytest.mark.parametrize(
    "constructor",
    [
        "self.all = []\nfor i in range(n):\n    self.all.append(nn.Linear(2, 2))\n"
        "    self.add_module(f'a{i}', self.all[-1])",
        "self.all = []\nfor i in range(n):\n    self.all.append(nn.Linear(2, 2))\n"
        "    setattr(self, 'a%d' % len(self.all), self.all[i])",
        "self.all = {}\nfor i in range(n):\n    self.all[i] = nn.Linear(2, 2)\n"
        "    self.add_module(str(i), self.all[i])",
        "self.all = [nn.Linear(2, 2) for _ in range(n)]\nfor i in range(len(self.all)):\n"
        "    self.add_module(f'a{i}', self.all[i])",
        "self.all = {0: nn.Linear(2, 2), 1: nn.PReLU()}\n"
        "for k, a in self.all.items(): self.add_module(f'a{k}', a)",
        "parts = [nn.Linear(2, 2)]\nself.all = parts\nself.held = nn.Sequential(*parts)",
        "self.all = []\nfor _ in range(n):\n    a = nn.Linear(2, 2)\n"
        "    self.add_module(f'a{len(self.all)}', a)\n    self.all += [a]",
        "self.all = []\nfor i in range(n):\n    name, a = f'a{i}', nn.Linear(2, 2)\n"
        "    self.all.append(a)\n    setattr(self, name, a)",
        "for i in range(n):\n    setattr(self, f'a{i}', nn.Linear(2, 2))\n"
        "self.all = [getattr(self, f'a{i}') for i in range(n)]",
        "a = self.a = nn.Linear(2, 2)\nself.all = [a]\nif n:\n    self.b = nn.PReLU()\n"
        "    self.all.append(self.b)",
        "self.a = nn.Sequential(nn.PReLU(), nn.Linear(2, 2))\nself.all = self.a[1], self.a[0]",
    ],
)
def test_a_replica_gets_its_own_list_of_registered_layers(constructor):
    text = net(constructor, "return [self.all[i](x) for i in range(len(self.all))]")
    models = []
    for source in (text, mend(text, RULE).after.text):
        torch.manual_seed(0)
        models.append(load(source).Net())
    old, new = models
    assert list(new.state_dict()) == list(old.state_dict())
    expected = old(torch.ones(1, 2))
    with pretend_gpus():
        x = torch.ones(1, 2).to("cuda:1")
        with pytest.raises(RuntimeError, match="same device"):
            replica(old, "cuda:1")(x)
        results = [result.cpu() for result in replica(new, "cuda:1")(x)]
    torch.testing.assert_close(results, expected)


def test_unregistered_layers_are_registered_only_on_request():
    text = net("self.all = [nn.Linear(1, 1) for _ in range(n)]", "return self.all[0](x)")
    assert mend(text, RULE).unfixed[0][1].grade is Grade.UNSAFE
    after = mend(text, RULE, unsafe=True).after.text
    with pretend_gpus():
        x = torch.ones(1).to("cuda:1")
        with pytest.raises(RuntimeError):
            replica(load(text).Net(), "cuda:1")(x)
        assert replica(load(after).Net(), "cuda:1")(x).device == x.device


def test_a_counter_in_forward_never_advances_and_is_reported():
    text = net("self.steps = 0", "self.steps += 1\nreturn x")
    model = load(text).Net()
    replica(model, "cpu")(None)
    assert model.steps == 0
    ((_, finding),) = mend(text, RULE).unfixed
    assert finding.grade is Grade.REPORT and len(finding.notes) == 2


def test_a_rebound_buffer_is_updated_in_place_on_request():
    text = net("self.register_buffer('total', torch.zeros(2))", "self.total = self.total + x")
    assert mend(text, RULE).unfixed[0][1].grade is Grade.UNSAFE
    for source, total in ((text, 0), (mend(text, RULE, unsafe=True).after.text, 2)):
        model = load(source).Net()
        replica(model, "cpu")(torch.ones(2))
        assert model.total.sum() == total


def test_state_that_a_parent_resets_in_each_call_is_left_alone():
    cell = net("self.h = 0", "self.h = self.h + x") + "    def reset(self):\n        self.h = 0\n"
    parent = "class Parent(nn.Module):\n    def forward(self, x):\n        self.cell.reset()\n"
    assert mend(cell, RULE).unfixed
    assert not mend(cell + parent, RULE).unfixed
