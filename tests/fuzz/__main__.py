"""The long run: `python -m tests.fuzz --seeds 0:5000`. Exits with 1 if a program fails."""

import argparse
import sys
from collections import Counter

import torch

from tests.fuzz.check import CALLS, calls_for, check
from tests.fuzz.generate import generate
from tests.fuzz.report import report
from tests.fuzz.shrink import shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seeds", default="0:1000", metavar="A:B", help="from A, up to B")
    parser.add_argument("--calls", type=int, default=CALLS, help="inputs for each program")
    parser.add_argument("--shrink", action="store_true", help="cut failing programs down")
    parser.add_argument("--unsafe", action="store_true", help="as with --unsafe-fixes")
    options = parser.parse_args()
    torch.set_num_threads(1)
    counts = Counter()
    for seed in range(*map(int, options.seeds.split(":"))):
        result = check(generate(seed), calls_for(seed, options.calls), options.unsafe)
        counts.update(
            programs=1,
            rewritten=int(bool(result.rewrite)),
            calls=result.compared,
            wrong=int(bool(result.difference)),
            crashes=int(bool(result.crash)),
        )
        if result.failed:
            result = shrink(result, options.unsafe) if options.shrink else result
            print(report(seed, result), "\n", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return bool(counts["wrong"] or counts["crashes"])


sys.exit(main())
