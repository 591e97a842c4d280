"""A tensor is put on a fixed device, and meets one that follows the input or the module.

`.cuda()`, `"cuda:0"`, `torch.cuda.FloatTensor`, a global `DEVICE` and a device that `__init__` kept
are all chosen before the call. The code raises when it runs on the CPU, on another GPU, or after
`model.to(...)`, and `nn.DataParallel` gives every replica the first GPU's device.

Before:

    def forward(self, x):
        mask = torch.ones(x.size(1), device=self.device).tril()
        return x * mask + torch.randn(x.shape).cuda()

After:

    def forward(self, x):
        mask = torch.ones(x.size(1), device=x.device).tril()
        return x * mask + torch.randn(x.shape).to(x.device)

Wherever the old code ran, the two devices were the same one.

Left alone: classes that spread their layers over several devices; tensors that meet only others
on the same fixed device, as in a training script; a `device` that the caller passes; `__init__`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from codemods._devices import finding, findings, retype
from rewriter.analysis.calls import argument
from rewriter.analysis.devices.plans import Placement, Plan
from rewriter.analysis.devices.spellings import device_argument, factory_name
from rewriter.analysis.devices.values import Role
from rewriter.analysis.module import Module
from rewriter.rules import Context, Finding, Rule, Skip
from rewriter.source.calls import change_call
from rewriter.source.edits import Edit


def find(context: Context) -> Iterator[Finding | Skip]:
    module = context.module

    def describe(plan: Plan) -> Finding:
        fault = "this tensor's device is fixed; with the input or the module on another"
        edits = [_follow(module, placement) for placement in plan.placements]
        return finding(module, plan, fault, list(chain(*edits)) if all(edits) else [])

    return findings(module, Role.PINNED, describe)


def _follow(module: Module, placement: Placement) -> list[Edit]:
    source, call, device = module.source, placement.node, placement.device
    assert isinstance(call, ast.Call)
    method = getattr(call.func, "attr", "")
    if method == "cuda":
        index = argument(call, 0, "device")
        return [change_call(source, call, "to", device, [index] if index else [])]
    if method == "type":
        return retype(module, call, placement)
    if named := device_argument(module, call) if method == "to" else argument(call, None, "device"):
        return [Edit(source.span(named), device)]
    on_cpu = module.spelling(f"torch.{factory_name(module, call)}".replace(".cuda", ""), call)
    if on_cpu is None:
        return []
    return [
        Edit(source.span(call.func), on_cpu),
        Edit.insert(source.span(call).end, f".to({device})"),
    ]


RULE = Rule("hardcoded-device", 20, find, __doc__)
