"""Names and data flow."""

import ast
import textwrap

import pytest

from rewriter.analysis.calls import callers
from rewriter.analysis.classes import Class
from rewriter.analysis.project import Project, Projects, UnreadableProject
from rewriter.source.text import Source


def parse(text):
    return Project(None).open(Source(textwrap.dedent(text)))


def probed(module):
    """The argument of the call `probe(...)`."""
    return next(c.args[0] for c in module.nodes(ast.Call) if ast.unparse(c.func) == "probe")


FLOWS = {
    "branches": ("x = 1\nif c:\n    x = 2\nelif d:\n    x = 3\nprobe(x)", {1, 2, 3}),
    "a branch that leaves": ("x = 1\nif c:\n    x = 2\n    return\nprobe(x)", {1}),
    "maybe unbound": ("if c:\n    x = 1\nprobe(x)", {1, None}),
    "back edge": ("x = 1\nfor _ in c:\n    probe(x)\n    x = 2", {1, 2}),
    "break": ("x = 1\nwhile True:\n    x = 2\n    if c:\n        break\n    x = 3\nprobe(x)", {2}),
    "continue": (
        "x = 1\nfor _ in c:\n    x = 2\n    if c:\n        continue\n    x = 3\nprobe(x)",
        {1, 2, 3},
    ),
    "exception": ("x = 1\ntry:\n    x = 2\n    c()\n    x = 3\nexcept E:\n    probe(x)", {1, 2, 3}),
    "deleted": ("x = 1\ndel x\nprobe(x)", {None}),
    "unpacked": ("x, y = 1, 2\nprobe(y)", {2}),
    "walrus that may not run": ("x = 1\nc and (x := 2)\nprobe(x)", {1, 2}),
    "comprehension": ("x = 1\n[x for x in c]\nprobe(x)", {1}),
    "closure": ("x = 1\ndef g():\n    probe(x)\nx = 2", {1, 2}),
    "nonlocal": ("x = 1\ndef g():\n    nonlocal x\n    x = 2\nprobe(x)", {1, 2}),
}


@pytest.mark.parametrize(("body", "values"), FLOWS.values(), ids=FLOWS)
def test_reaching_definitions(body, values):
    module = parse("def f(c, d):\n" + textwrap.indent(body, "    "))
    assert {found and found.assigned.value for found in module.reaching(probed(module))} == values


@pytest.mark.parametrize(
    ("text", "dotted"),
    [
        ("import torch as th\nprobe(th.nn.Linear)", "torch.nn.Linear"),
        ("from torch.nn import functional as F\nprobe(F.relu)", "torch.nn.functional.relu"),
        ("import torch\ndef f(torch):\n    probe(torch.zeros)", None),
        (
            "try:\n    import torch\nexcept ImportError:\n    torch = None\nprobe(torch.ones)",
            "torch.ones",
        ),
        ("probe(sum)", "builtins.sum"),
        ("from numpy import *\nprobe(sum)", None),
        ("class A:\n    len = 3\n    def f(self):\n        probe(len)", "builtins.len"),
    ],
)
def test_qualified_names(text, dotted):
    module = parse(text)
    assert module.qualified(probed(module)) == dotted


def open_in_package(folder, files):
    package = folder / "nets"
    package.mkdir()
    for name, text in {"__init__.py": "from .base import Base\n", **files}.items():
        (package / name).write_text(text)
    path = package / "base.py"
    return Projects().open(Source(path.read_text(), path))


BASE = """from torch import nn
class Base(nn.Module):
    def step(self, x): ...
    def forward(self, x):
        self.step(x)
"""


def test_subclasses_and_callers_are_found_in_other_files(tmp_path):
    child = "import nets\nclass Child(nets.Base):\n    def run(self):\n        self.step(x=2)\n"
    other = "class Other:\n    def run(self):\n        self.step(3)\n"
    module = open_in_package(tmp_path, {"base.py": BASE, "child.py": child, "other.py": other})
    base = Class.at(module, module.nodes(ast.ClassDef)[0])
    assert [(found.node.name, found.is_module) for found in base.subclasses()] == [("Child", True)]
    sites = callers(module, base.methods["step"].node)
    assert [ast.unparse(site.arguments["x"]) for site in sites] == ["x", "2"]


def test_callers_are_unknown_once_the_method_is_passed_around(tmp_path):
    module = open_in_package(tmp_path, {"base.py": BASE, "use.py": "hook = model.step\n"})
    assert callers(module, module.nodes(ast.FunctionDef)[0]) is None


def test_a_broken_file_that_may_hold_a_caller_is_not_ignored(tmp_path):
    module = open_in_package(tmp_path, {"base.py": BASE, "use.py": "model.step(\n"})
    with pytest.raises(UnreadableProject, match=r"use\.py"):
        callers(module, module.nodes(ast.FunctionDef)[0])
