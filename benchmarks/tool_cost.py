"""Times `torchmend check` on a file or folder, whole and rule by rule, beside `ast.parse`.

python benchmarks/tool_cost.py PATH
"""

import argparse
import ast
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import codemods
from rewriter.source.files import python_files


def parse_seconds(path: Path) -> float:
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for file in python_files(path) if path.is_dir() else [path]:
            ast.parse(file.read_bytes())
    return time.process_time() - start


def check_seconds(path: Path, *options: str) -> float:
    """CPU seconds of the command and its worker."""
    before = os.times()
    command = [
        sys.executable,
        "-m",
        "rewriter.cli",
        "check",
        "--device",
        "cpu",
        str(path),
        *options,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    baseline = parse_seconds(path)
    runs = {"all rules": [], **{rule.name: ["--select", rule.name] for rule in codemods.discover()}}
    print(f"{'ast.parse':<20}{baseline:8.2f} s")
    for name, options in runs.items():
        seconds = check_seconds(path, *options)
        print(f"{name:<20}{seconds:8.2f} s{seconds / baseline:8.1f}x")


if __name__ == "__main__":
    main()
