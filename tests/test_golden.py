"""Each golden/<rule>/<case>.before.py is mended, compared with its .after.py, and run.

Below the line `# ---- calls ----`, which the tool never sees, `calls(device)` yields
`(function, args)` pairs. The folder `all` uses every rule. A first line `# unsafe` turns on unsafe
fixes, and a line `# no fault: <why>` says that the old code was already right on a second GPU.
"""

import functools
import re
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from rewriter.verify.compare import Rounding, compare
from rewriter.verify.record import Array, Record, record
from tests.support.loader import load
from tests.support.mend import mend
from tests.support.replica import pretend_gpus

GOLDEN = Path(__file__).parent.parent / "golden"
MARKER = "# ---- calls ----\n"
ROUNDING = Rounding(magnitude=1.0)


@dataclass(frozen=True)
class Case:
    path: Path

    def __str__(self):
        return f"{self.path.parent.name}/{self.path.name.removesuffix('.before.py')}"

    @functools.cached_property
    def text(self):
        return self.path.read_bytes().decode()

    @property
    def source(self):
        return self.text.partition(MARKER)[0].rstrip("\n") + "\n"

    def mend(self, text):
        folder = self.path.parent.name
        return mend(text, None if folder == "all" else folder, self.text.startswith("# unsafe\n"))

    @functools.cached_property
    def outcome(self):
        return self.mend(self.source)

    @property
    def moves_tensors(self):
        return any(rule != "tensor-loop" for rule, _ in self.outcome.fixed)

    def expected(self):
        """The new text, under one comment for each finding and skip."""
        outcome = self.outcome
        entries = [(f.span, rule, f"fixed, {f.grade}", f.message) for rule, f in outcome.fixed]
        entries += [(f.span, rule, f"left, {f.grade}", f.message) for rule, f in outcome.unfixed]
        entries += [(s.span, rule, "skipped", s.reason) for rule, s in outcome.skipped]
        header = [
            f"# line {outcome.before.position(span.start)[0]}: {rule} ({state}): {message}\n"
            for span, rule, state, message in sorted(entries)
        ]
        return "".join(header or ["# no findings\n"]) + "\n" + outcome.after.text

    def run(self, source, device):
        """For each call, its record or the error that it raised."""
        assert MARKER in self.text, f"no line {MARKER!r}"
        torch.manual_seed(0)
        module = load(source + self.text.partition(MARKER)[2])
        return [attempt(*call) for call in module.calls(torch.device(device))]

    def run_both(self, device, machine=nullcontext):
        # Old code that spans the CPU and a GPU races with itself in a threaded backward pass.
        with machine(), torch.autograd.set_multithreading_enabled(False):
            old, new = self.run(self.source, device), self.run(self.outcome.after.text, device)
        return list(zip(old, new, strict=True))


def attempt(function, args):
    arguments = {"self": getattr(function, "__self__", function), "args": tuple(args)}
    try:
        return record(lambda: {"result": function(*args)}, arguments)
    except Exception as error:
        return error


def returned(run):
    if isinstance(run, Exception):
        raise run
    return run


def result_devices(run):
    arrays = {path: value for path, value in run.seen.items() if isinstance(value, Array)}
    return {path: array.device for path, array in arrays.items() if path.startswith("result")}


def check_on_gpu(case, device, machine, same_numbers):
    """Check the new code on a GPU, and say whether the old code failed or misplaced there."""
    faulty = False
    if torch.cuda.is_available():
        torch.cuda.init()  # Its generator counts in the random state only from then on.
    on_cpu = case.run(case.outcome.after.text, "cpu")
    for (old, new), reference in zip(case.run_both(device, machine), on_cpu, strict=True):
        if isinstance(old, Record):
            compare(old, returned(new), ROUNDING, devices=not case.moves_tensors)
            moved = result_devices(new).items() - result_devices(old).items()
            assert all(to == torch.device(device) for _, to in moved), moved
            faulty |= bool(moved)
        else:
            faulty |= isinstance(new, Record)
        if case.moves_tensors and isinstance(reference, Record):
            returned(new)
            if same_numbers:
                # A move copies, so what shares memory on the CPU need not do so here.
                new.overlaps = reference.overlaps
                compare(reference, new, ROUNDING, devices=False)
    return faulty


each_case = pytest.mark.parametrize(
    "case", [Case(path) for path in sorted(GOLDEN.glob("*/*.before.py"))], ids=str
)


@each_case
def test_text(case, request):
    after = case.path.with_name(case.path.name.replace(".before.", ".after."))
    if request.config.getoption("--update-golden"):
        after.write_bytes(case.expected().encode())
    assert case.expected() == after.read_bytes().decode()


@each_case
def test_second_pass_changes_nothing(case):
    assert case.mend(case.outcome.after.text).after.text == case.outcome.after.text


@each_case
def test_same_on_cpu(case):
    # `.cuda()` in the old code needs somewhere to go, even when the inputs are on the CPU.
    pairs = case.run_both("cpu")
    if not any(isinstance(old, Record) for old, _ in pairs) and "cuda" in case.source:
        pairs = case.run_both("cuda:0", pretend_gpus)
    assert any(isinstance(old, Record) for old, _ in pairs), [old for old, _ in pairs]
    for old, new in pairs:
        if isinstance(old, Record):
            compare(old, returned(new), ROUNDING, devices=not case.moves_tensors)


@each_case
def test_on_pretend_second_gpu(case):
    faulty = check_on_gpu(case, "cuda:1", pretend_gpus, same_numbers=True)
    if case.moves_tensors and not re.search(r"^\s*# no fault: \S", case.text, re.MULTILINE):
        assert faulty, "the old code neither fails nor misplaces its result on cuda:1"


@pytest.mark.gpu
@each_case
def test_on_real_gpu(case):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_on_gpu(case, "cuda:0", nullcontext, same_numbers=False)


def test_every_after_file_has_a_before_file():
    afters = {str(path).removesuffix(".after.py") for path in GOLDEN.glob("*/*.after.py")}
    assert afters <= {str(path).removesuffix(".before.py") for path in GOLDEN.glob("*/*.before.py")}
