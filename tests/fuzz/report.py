"""A failure, written out so that it can be reproduced."""

import torch

from rewriter.verify.pretend import device_of
from tests.fuzz.check import machine
from tests.fuzz.program import FUNCTION


def report(seed, result):
    def function(text):
        return text[text.find(f"def {FUNCTION}") :].rstrip()

    lines = [f"seed {seed}: {result.crash or result.difference}", function(result.program.text)]
    if result.rewrite:
        lines += ["# becomes", function(result.rewrite)]
    if result.call:
        with machine(result.call):
            arguments = result.call.build(result.program.parameters)
        lines += [f"# {name} = {_described(value)}" for name, value in arguments.items()]
    return "\n".join(lines)


def _described(value):
    if isinstance(value, list) and value and torch.is_tensor(value[0]):
        return f"a list of {len(value)} like {_described(value[0])}"
    if not hasattr(value, "shape"):
        return repr(value)[:100]
    words = [f"{value.dtype}{list(value.shape)}".removeprefix("torch.")]
    if torch.is_tensor(value):
        words += [str(device_of(value))] if device_of(value).type != "cpu" else []
        words += ["with grad"] if value.requires_grad else []
        words += [] if value.is_contiguous() else [f"strides {value.stride()}"]
    else:
        words.insert(0, "numpy")
    return " ".join([*words, str(value.tolist())[:70]])
