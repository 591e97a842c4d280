"""Times a module's forward and backward pass before and after torchmend, beside other versions.

    python benchmarks/module_step.py FILE --model "Net(64)" --input "torch.randn(4, 64, 298, 298)" \
        --peer "by hand=other.py"

FILE and each peer are imported, so they must do nothing but define the model.
"""

import argparse
import runpy
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

import codemods
from rewriter.engine import Engine
from rewriter.source.text import Source
from rewriter.worker.client import Worker

_WARM_UP_STEPS = 3


def mended(path: Path, folder: Path, loops: bool) -> Path:
    """A copy of the file with its faults fixed. Without `loops`, the loops are left as they are."""
    rules = [rule for rule in codemods.discover() if loops or rule.name != "tensor-loop"]
    with closing(Worker()) as worker:
        outcome = Engine(rules, worker).mend(Source.decode(path.read_bytes(), path))
    copy = folder / f"{'vectorized' if loops else 'placed'}_{path.name}"
    copy.write_bytes(outcome.after.encode())
    return copy


def measure(path: Path, model: str, given: str, steps: int) -> tuple[float, torch.Tensor]:
    """The median seconds of a step, and the output."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    scope = {"torch": torch, **runpy.run_path(str(path))}
    torch.manual_seed(0)
    module, x = eval(model, scope).to(device), eval(given, scope).to(device).requires_grad_()
    times = []
    for _ in range(_WARM_UP_STEPS + steps):
        start = time.perf_counter()
        output = module(x)
        output.sum().backward()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[_WARM_UP_STEPS:]), output.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True, help="an expression that builds the module")
    parser.add_argument("--input", required=True, help="an expression that builds its input")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=FILE")
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", torch.__version__)
    with tempfile.TemporaryDirectory() as scratch:
        versions = {
            "torchmend": mended(options.file, Path(scratch), loops=True),
            "the loops, with devices fixed": mended(options.file, Path(scratch), loops=False),
            **{name: Path(file) for name, _, file in (p.partition("=") for p in options.peer)},
        }
        runs = {
            n: measure(p, options.model, options.input, options.steps) for n, p in versions.items()
        }
    ours, expected = runs["torchmend"]
    for name, (seconds, output) in runs.items():
        torch.testing.assert_close(output, expected)
        print(f"{name:<32}{seconds * 1e3:9.2f} ms{seconds / ours:8.1f}x")


if __name__ == "__main__":
    main()
