"""The loop rule's ties to the verifier, to the file's layout and to TorchScript."""

import dataclasses

import pytest
import torch

import codemods
from rewriter.engine import Engine
from rewriter.source.text import Source
from rewriter.vectorize import service
from rewriter.verify.job import Status, Verdict
from rewriter.worker.client import WorkerLost
from tests.support.loader import load
from tests.support.mend import mend

GUARDED = """\
import torch


def scale(x, gains):
    rows, columns = x.shape
    out = torch.zeros_like(x)
    for i in range(rows):
        # Each row has a gain of its own.
        for j in range(columns):
            out[i, j] = x[i, j] * gains[i]
    return out
"""
PLAIN = GUARDED.replace("gains):", "gains: torch.Tensor):")


class InProcess:
    def call(self, function, request):
        return service.vectorize(request, torch.device("cpu"))


def mend_with(worker, text):
    rules = [rule for rule in codemods.discover() if rule.name == "tensor-loop"]
    return Engine(rules, worker).mend(Source(text))


def test_a_wrong_rewrite_is_caught_and_never_written(monkeypatch):
    compose = service.compose

    def sabotaged(plan):
        composed = compose(plan)
        return dataclasses.replace(composed, new=composed.new.replace(" * ", " + "))

    monkeypatch.setattr(service, "compose", sabotaged)
    outcome = mend_with(InProcess(), PLAIN)
    assert (outcome.after.text, outcome.fixed, outcome.unfixed) == (PLAIN, [], [])
    assert all(skip.unverified and "differs" in skip.reason for _, skip in outcome.skipped)
    assert outcome.skipped


def test_could_not_check_is_no_pass(monkeypatch):
    monkeypatch.setattr(service, "verify", lambda job, device: Verdict(Status.UNCHECKED, "cpu"))
    assert mend_with(InProcess(), PLAIN).after.text == PLAIN


def test_a_lost_worker_costs_one_rewrite():
    class Lost:
        def call(self, function, request):
            raise WorkerLost("the worker died")

    outcome = mend_with(Lost(), PLAIN)
    assert outcome.after.text == PLAIN
    assert "the worker died" in outcome.skipped[0][1].reason


@pytest.mark.parametrize("text", [GUARDED, PLAIN], ids=["guarded", "plain"])
@pytest.mark.parametrize(
    "restyle",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace("    ", "  "),
        lambda text: text.replace("import torch", "import torch as th").replace("torch.", "th."),
        lambda text: text.replace("gains", "gr\xf6\xdfe"),
    ],
    ids=["crlf", "tabs", "two spaces", "alias", "non-ascii"],
)
def test_the_rewrite_follows_the_style_of_the_file(text, restyle):
    clean = mend(text, "tensor-loop").after.text
    assert clean != text
    assert "# Each row has a gain of its own." in clean
    assert mend(restyle(text), "tensor-loop").after.text == restyle(clean)


@pytest.mark.parametrize("text", [GUARDED, PLAIN], ids=["guarded", "plain"])
def test_code_that_scripted_still_scripts(text, tmp_path):
    path = tmp_path / "scaled.py"
    path.write_text(mend(text, "tensor-loop").after.text)
    scope = {"__name__": "scaled"}
    exec(compile(path.read_text(), path, "exec"), scope)
    x, gains = torch.randn(3, 3), torch.randn(3)
    torch.testing.assert_close(
        torch.jit.script(scope["scale"])(x, gains), load(text).scale(x, gains)
    )


def test_nothing_of_the_users_is_run(tmp_path):
    mark = tmp_path / "ran"
    text = PLAIN.replace("\n\ndef", f"\nopen({str(mark)!r}, 'w').close()\n\ndef")
    assert mend(text, "tensor-loop").fixed
    assert not mark.exists()
