"""A tensor is made on the CPU, and meets one that follows the input or the module.

`torch.zeros`, `torch.arange`, `torch.from_numpy`, `torch.FloatTensor` and their kin give a CPU
tensor. Once the input is on a GPU, the first operator that takes both raises. If values are only
stored into it, the code runs, but copies each one to the host and can fail in the backward pass.

Before:

    def forward(self, x):
        steps = torch.arange(x.size(1))
        return x + steps + torch.randn(x.shape)

After:

    def forward(self, x):
        steps = torch.arange(x.size(1), device=x.device)
        return x + steps + torch.randn(x.shape).to(x.device)

A random tensor is still drawn on the CPU, so a seed gives the same numbers. Where no name can give
the device yet, or the tensor is also needed on the CPU, a copy is moved where the two meet.

Left alone: tensors that are moved later, go to numpy or are lengths for packing; 0-dim operands;
datasets and collate functions; calls with `out=` or `**kwargs`; and anything that meets nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from codemods._devices import edits_from_cpu, finding, findings
from rewriter.analysis.devices.plans import Plan
from rewriter.analysis.devices.values import Role
from rewriter.rules import Context, Finding, Rule, Skip


def find(context: Context) -> Iterator[Finding | Skip]:
    module = context.module

    def describe(plan: Plan) -> Finding:
        fault = "this tensor is made on the CPU; with the input or the module on a GPU"
        return finding(module, plan, fault, edits_from_cpu(module, plan))

    return findings(module, Role.DEFAULT, describe)


RULE = Rule("factory-device", 50, find, __doc__)
