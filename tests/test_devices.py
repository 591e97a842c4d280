"""The device rules across files, under TorchScript, in odd layouts and together."""

import ast
import importlib
import textwrap

import pytest
import torch

from rewriter.analysis.devices.plans import anchor_for
from rewriter.analysis.project import Projects
from rewriter.source.text import Source
from tests.support.mend import mend

RULES = ["hardcoded-device", "create-then-move", "tensor-attribute", "factory-device"]


@pytest.fixture
def project(tmp_path):
    """Writes a package, and gives the new text of each of its files."""

    def build(**files):
        (tmp_path / "pyproject.toml").touch()
        paths = {name: tmp_path / f"{name}.py" for name in files}
        for name, text in files.items():
            paths[name].write_text(textwrap.dedent(text))
        return {name: mend(p.read_text(), RULES, path=p).after.text for name, p in paths.items()}

    return build


def fixed(text):
    outcome = mend(text, RULES)
    assert mend(outcome.after.text, RULES).after.text == outcome.after.text
    return outcome.after.text


MASKS = """
    import torch

    def future(size):
        return torch.ones(size, size).triu(1).bool()

    def hide(scores, mask):
        return scores.masked_fill(mask, 0)

    def to_list(values):
        return values.numpy().tolist()
"""


def test_result_of_an_imported_helper_is_moved_at_the_call(project):
    model = """
        from masks import future

        def attend(scores):
            return scores.masked_fill(future(scores.size(0)), 0)
    """
    after = project(masks=MASKS, model="\n        import torch" + model)
    assert "future(scores.size(0)).to(scores.device)" in after["model"]
    assert after["masks"] == textwrap.dedent(MASKS)


def test_meeting_inside_an_imported_helper(project):
    model = """
        import torch
        import masks

        def attend(scores):
            return masks.hide(scores, torch.eye(3).bool())
    """
    assert "eye(3, device=scores.device)" in project(masks=MASKS, model=model)["model"]


def test_numpy_inside_an_imported_helper_keeps_a_buffer_on_the_cpu(project):
    model = """
        import torch
        from masks import to_list

        def row_sums(x):
            sums = torch.zeros(x.size(0))
            sums[:] = x.sum(1)
            return to_list(sums)
    """
    assert "device" not in project(masks=MASKS, model=model)["model"]


BASE = """
    import torch
    from torch import nn

    class Base(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(3, 3)
            self.keep = torch.tensor([True, False, True])

        def blank(self, rows):
            return torch.zeros(1, rows, 3), torch.zeros(1, rows, 3)

        def mask(self, x):
            return x.masked_fill(self.keep, 0)
"""
CHILD = """
    from base import Base

    class Child(Base):
        def forward(self, x):
            return self.rnn(x, self.blank(x.size(1)))
"""


def test_base_class_helper_follows_its_use_in_a_subclass(project):
    after = project(base=BASE, child=CHILD)
    assert after["base"].count("rows, 3, device=self.rnn.weight_ih_l0.device)") == 2
    assert 'self.register_buffer("keep"' in after["base"]


def test_another_caller_that_needs_the_cpu_keeps_a_helper_as_it_is(project):
    dump = "\n        def dump(self):\n            return self.blank(1)[0].numpy()\n"
    assert "device=" not in project(base=BASE, child=CHILD + dump)["base"]


@pytest.mark.parametrize("outside", ["model.keep.numpy()", "list(model.buffers())"])
def test_attribute_that_outside_code_can_see_is_moved_at_its_use(project, outside):
    after = project(base=BASE, report=f"def report(model):\n    return {outside}\n")["base"]
    assert "register_buffer" not in after
    assert "self.keep.to(x.device)" in after


def test_broken_neighbour_leaves_only_the_fix_that_needs_no_search(project, tmp_path):
    (tmp_path / "broken.py").write_text("def keep(:\n")
    assert "self.keep.to(x.device)" in project(base=BASE)["base"]


SCRIPTED = """
    from typing import Optional

    import torch
    from torch import nn

    @torch.jit.script
    def shifted(x, extra: Optional[torch.Tensor] = None):
        steps = torch.arange(3)
        assert extra is not None
        return extra.abs() * steps + x + torch.rand(3) * 0 + torch.ones(3).to(x.device)

    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.keep = torch.tensor([True, False, True])
            self.shift = torch.ones(3)

        def forward(self, x):
            return x.masked_fill(self.keep, 0) + self.shift + torch.eye(3)
"""


def test_scripted_code_still_scripts(tmp_path, monkeypatch):
    def run(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        module = importlib.import_module(name)
        x = torch.arange(3.0)
        return module.shifted(x, x), torch.jit.script(module.Masked())(x)

    old, new = textwrap.dedent(SCRIPTED), fixed(SCRIPTED)
    assert "steps = torch.arange(3, device=x.device)" in new
    assert new.count("device=x.device") == 3
    torch.testing.assert_close(run("scripted_new", new), run("scripted_old", old))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("indent", ["  ", "\t"])
def test_line_ends_indentation_and_comments_are_kept(newline, indent):
    def text(*arguments):
        lines = ["import torch", "def f(é):", "\treturn é.float() + torch.zeros("]
        lines += [f"\t\t{argument}" for argument in arguments]
        return newline.join([*lines, "\t)", ""]).replace("\t", indent)

    assert fixed(text("2,", "3,  # größe")) == text("2,", "3,  # größe", "device=é.device,")
    assert fixed(text("2,", "3  # größe")) == text("2,", "3,  # größe", "device=é.device")


def test_rules_compose_in_one_run():
    after = fixed("""
        import torch

        def f(x):
            return x.float() * torch.ones(3).cuda() + torch.arange(3).type(torch.DoubleTensor)
    """)
    assert "torch.ones(3, device=x.device) + torch.arange(3, device=x.device).double()" in after


def test_finding_shows_the_origin_the_meeting_and_the_error():
    outcome = mend(
        "import torch\ndef f(x):\n    z = torch.ones(3)\n    return x.abs() + z\n", RULES
    )
    [(_, finding)] = outcome.fixed
    assert outcome.before.slice(finding.span) == "torch.ones(3)"
    assert [outcome.before.slice(note.span) for note in finding.notes] == ["x.abs() + z"]
    assert "Expected all tensors to be on the same device" in finding.message


def test_fault_with_no_usable_name_is_reported_and_not_edited():
    text = """
        import torch

        def total(batches):
            sums = torch.zeros(3)
            for batch in batches:
                sums += batch.float().sum(0)
            return sums
    """
    outcome = mend(text, RULES)
    assert [finding.grade for _, finding in outcome.unfixed] == ["report"]
    assert outcome.after.text == outcome.before.text


def test_long_sum_and_recursion_are_handled():
    terms = " + ".join(["x.abs()"] * 400)
    text = f"import torch\ndef f(x):\n    return f(x) + {terms} + torch.ones(3)\n"
    assert "torch.ones(3, device=x.device)" in fixed(text)


def test_anchor_for_names_the_tensor_that_a_device_is_used_with():
    text = """
        import torch
        from torch import nn

        class Net(nn.Module):
            def forward(self, size, x):
                device = next(self.parameters()).device
                return x.float() + torch.ones(size, device=device)
    """
    module = Projects().open(Source(textwrap.dedent(text)))
    [device] = [node for node in module.nodes(ast.Attribute) if node.attr == "device"]
    assert anchor_for(module, device) == "x.device"


def test_tensor_that_a_helper_turns_into_a_parameter_is_left_alone():
    text = """
        import torch
        from torch import nn

        class Bank(nn.Module):
            def __init__(self):
                super().__init__()
                self._build()

            def _build(self):
                self.rates = torch.ones(3)
                self.steps = torch.arange(3)
                self.steps = self.steps * 2
                self.rates = nn.Parameter(self.rates)

            def forward(self, x):
                self.steps = self.steps.to(x.device)
                return x.abs() * self.rates * self.steps
    """
    assert fixed(text) == textwrap.dedent(text)


def test_private_function_that_is_only_given_cpu_tensors_is_left_alone():
    text = """
        import torch

        def _spread(values):
            return values.float() * torch.arange(3)

        def summary(x):
            return _spread(x.cpu())
    """
    assert "device" not in fixed(text)
    assert "device=values.device" in fixed(text.replace(".cpu()", ""))
