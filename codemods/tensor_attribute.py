"""A plain tensor is kept on a module, and later meets the input.

`model.to(...)` and `nn.DataParallel` move parameters and buffers. A tensor that is only assigned to
`self` stays where it was made, and the first operator that takes it with a moved tensor raises.

Before:

    self.kernel = torch.ones(1, 1, 3, 3) / 9
    self.offset = torch.linspace(0, 1, width)
    ...
    return F.conv2d(x, self.kernel) + self.offset

After:

    self.register_buffer("kernel", torch.ones(1, 1, 3, 3) / 9, persistent=False)
    self.offset = torch.linspace(0, 1, width)
    ...
    return F.conv2d(x, self.kernel) + self.offset.to(x.device)

The buffer is not persistent, so checkpoints keep their keys. A buffer also follows `model.half()`,
which would change the dtype and precision of `... + self.offset`. So the tensor becomes a buffer
only if it holds integers, or if every use needs it in the input's dtype anyway. Otherwise a copy
is moved where it is used. A float that is updated in place can only be a buffer, so that fix
is unsafe.

Left alone: tensors that are read one number at a time, only index or are only filled, or are
moved by the class itself.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods._devices import edits_from_cpu, finding, findings
from rewriter.analysis.devices.buffers import Buffer, buffers_for
from rewriter.analysis.devices.plans import Plan
from rewriter.analysis.devices.values import Role
from rewriter.analysis.module import Module
from rewriter.rules import Context, Finding, Grade, Rule, Skip
from rewriter.source.calls import assignment_to_call, quoted
from rewriter.source.edits import Edit


def find(context: Context) -> Iterator[Finding | Skip]:
    module = context.module

    def describe(plan: Plan) -> Finding:
        fault = "this attribute stays where it was made; with its module on another device"
        buffers = buffers_for(module, plan.group)
        same_dtypes = not any(buffer.cast_matters for buffer in buffers)
        if not buffers or (plan.placements and not (same_dtypes or context.unsafe)):
            return finding(module, plan, fault, edits_from_cpu(module, plan))
        edits = [edit for buffer in buffers for edit in _register(module, buffer)]
        remedy = "make it a buffer" + ("" if same_dtypes else ", whose dtype will follow `.half()`")
        return finding(
            module, plan, fault, edits, remedy, Grade.SAFE if same_dtypes else Grade.UNSAFE
        )

    return findings(module, Role.ATTRIBUTE, describe)


def _register(module: Module, buffer: Buffer) -> list[Edit]:
    target = buffer.target
    callee = f"{ast.unparse(target.value)}.register_buffer"
    return assignment_to_call(
        module.source,
        buffer.statement,
        callee,
        quoted(module.source, target.attr),
        "persistent=False",
    )


RULE = Rule("tensor-attribute", 40, find, __doc__)
