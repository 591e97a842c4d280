"""The rewrite must be right without the verifier. `python -m tests.fuzz` tries many more seeds."""

import pytest

from tests.fuzz import check as checking
from tests.fuzz.check import calls_for, check
from tests.fuzz.generate import generate
from tests.fuzz.program import Parameter, Program, Role
from tests.fuzz.report import report
from tests.fuzz.shrink import shrink

DOUBLING = """\
import torch
def run(x: torch.Tensor):
    out = torch.zeros_like(x)
    for i in range(len(x)):
        out[i] = x[i] * 2
    return out
"""


@pytest.mark.parametrize(("seeds", "unsafe"), [(range(300), False), (range(300, 400), True)])
def test_rewrites_do_what_the_loops_did(seeds, unsafe):
    results = {seed: check(generate(seed), calls_for(seed), unsafe) for seed in seeds}
    failures = [report(seed, result) for seed, result in results.items() if result.failed]
    assert not failures, "\n\n".join(failures)
    # Refusing every loop, or making only inputs on which the loops raise, must not pass.
    assert sum(result.compared >= 5 for result in results.values()) >= len(seeds) / 5


@pytest.mark.parametrize(
    ("body", "difference"),
    [
        ("return x * 3", "`result` at"),
        ("return x * 2", "the dtype of `result`"),
        ("return (x.detach() * 2).to(x.dtype)", "no longer requires grad"),
        ("return x.mul_(2)", "share memory"),
        ("return torch.stack([row * 2 for row in x]).to(x.dtype)", "the new code raises"),
        ("return (x * 2).to('cpu', x.dtype)", "the device of `result`"),
    ],
)
def test_a_wrong_rewrite_is_noticed(monkeypatch, body, difference):
    wrong = f"import torch\ndef run(x):\n    {body}\n"
    monkeypatch.setattr(checking, "rewritten", lambda *_: wrong)
    program = Program(DOUBLING, [Parameter("x", Role.DATA, ("n", "*"), "torch.Tensor")])
    assert difference in check(program, calls_for(0, 200)).difference


def test_a_failing_program_is_cut_down(monkeypatch):
    monkeypatch.setattr(checking, "rewritten", lambda text, _: text.replace("* 2", "* 3"))
    text = DOUBLING.replace("    for", "    unused = x + 1\n    for").replace("x[i]", "x[i].abs()")
    program = Program(text, [Parameter("x", Role.DATA, ("n",), "torch.Tensor")])
    result = shrink(check(program, calls_for(0)), unsafe=False)
    assert result.failed
    assert "unused" not in result.program.text
    assert "abs" not in result.program.text
