"""A tensor is made on the CPU and at once copied to a device.

The host allocates and fills memory, and the copy then waits for the GPU to finish its queue. A
factory that is given the device does neither.

Before:

    mask = torch.ones(n, n).bool().to(x.device)

After:

    mask = torch.ones(n, n, device=x.device).bool()

Left alone: random factories, which would draw other numbers; `torch.tensor` and `from_numpy`, whose
data must be copied anyway; `requires_grad=True`, since only the original is a leaf; float64 that is
cast before the move; `expand`, whose copy owns its memory; `out=`, `pin_memory=` and `**kwargs`;
and code that runs once, in `__init__` or at the top level.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.evidence import root_of
from rewriter.analysis.devices.spellings import (
    device_argument,
    factory_name,
    names_device,
    names_dtype,
)
from rewriter.analysis.module import Module
from rewriter.analysis.torch_api import CASTS
from rewriter.rules import Context, Finding, Grade, Note, Rule, Skip
from rewriter.source.calls import add_keyword, change_call, drop_method, drops_comment, quoted
from rewriter.source.edits import Edit

# Methods that give the same tensor, with the same layout, before or after a move.
_COMMUTING = {
    *CASTS,
    "contiguous",
    "fill_",
    "repeat",
    "reshape",
    "tril",
    "triu",
    "unsqueeze",
    "view",
}


def find(context: Context) -> Iterator[Finding | Skip]:
    module = context.module
    if not re.search(r"\.\s*(to|cuda)\(", module.source.text):
        return
    for move in module.examine(module.nodes(ast.Call)):
        if not isinstance(move.func, ast.Attribute) or move.func.attr not in ("to", "cuda"):
            continue
        factory, steps = _chain(module, move.func.value)
        function = module.function(move)
        if factory is None or function is None or function.name == "__init__":
            continue
        if (device := _device(module, move)) is None:
            continue
        span = module.source.span(factory)
        edits = add_keyword(module.source, factory, "device", device), _without_device(module, move)
        reason = _obstacle(module, factory, steps, move)
        if reason or drops_comment(module.source, edits):
            yield Skip(span, reason or "a comment would be lost")
            continue
        message = f"this tensor is filled on the CPU and then copied: create it on `{device}`"
        note = Note(module.source.span(move), "it is moved here")
        yield Finding(span, message, Grade.SAFE, edits, notes=(note,))


def _chain(module: Module, node: ast.expr) -> tuple[ast.Call | None, list[ast.Call]]:
    """The factory that a chain of methods starts from, and the methods."""
    steps = []
    while factory_name(module, node) not in operators.COMPUTED_FACTORIES:
        match node:
            case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _COMMUTING:
                steps.append(node)
                node = inner
            case _:
                return None, []
    assert isinstance(node, ast.Call)
    return (None if any(k.arg == "device" for k in node.keywords) else node), steps


def _device(module: Module, move: ast.Call) -> str | None:
    """The device of a move as a factory takes it, if the argument is certainly a device."""
    if getattr(move.func, "attr", "") == "cuda":
        return None if move.args or move.keywords else quoted(module.source, "cuda")
    named = device_argument(module, move)
    match named:
        case ast.Constant(value=str(text)) if text != "cpu":
            return module.source.segment(named)
        case ast.expr() if root_of(named) and names_device(named):
            return module.source.segment(named)
    return None


def _obstacle(module: Module, factory: ast.Call, steps: list[ast.Call], move: ast.Call) -> str:
    if {k.arg for k in factory.keywords} & {*operators.PLACING_KEYWORDS, "requires_grad"}:
        return "one of its options would act differently on the device"
    extras = [*move.args, *(k.value for k in move.keywords if k.arg != "non_blocking")]
    if not all(
        part is device_argument(module, move) or names_dtype(module, part) for part in extras
    ):
        return "the move has options that a factory lacks"
    if (steps or len(extras) > 1) and re.search("float64|double", ast.unparse(move.func)):
        return "it is computed in float64, which not every device has"
    return ""


def _without_device(module: Module, move: ast.Call) -> Edit:
    parts = [*move.args, *(keyword.value for keyword in move.keywords)]
    dropped = [part for part in parts if not names_dtype(module, part)]
    if len(dropped) == len(parts):
        return drop_method(module.source, move)
    return change_call(module.source, move, "to", without=dropped)


RULE = Rule("create-then-move", 25, find, __doc__)
