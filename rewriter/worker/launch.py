"""Starts a Python that can import torchmend and torch, and nothing of the user's project.

The project may be the working directory, on `PYTHONPATH`, or installed in editable mode. So the
worker skips `site`, which would run `.pth` files and `sitecustomize`, and is told its path.
"""

from __future__ import annotations

import importlib.util
import json
import os
import site
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import IO

_DEPENDENCIES = ("torch", "numpy", "libcst")
# Our own packages are loaded by location, since the folder of a checkout may hold anything.
_BOOT = """
import importlib.machinery, importlib.util, json, sys
home, path, sys.prefix, sys.exec_prefix = json.loads(sys.argv[1])
sys.path += path
for name in ("rewriter", "codemods"):
    spec = importlib.machinery.PathFinder.find_spec(name, [home])
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
from rewriter.worker.server import serve
serve()
"""


def start(log: IO[bytes]) -> subprocess.Popen[bytes]:
    home = Path(__file__).resolve().parents[2]
    places = json.dumps([str(home), _library_folders(), sys.prefix, sys.exec_prefix])
    kept = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
    environment = {k: v for k, v in os.environ.items() if k in kept or not k.startswith("PYTHON")}
    environment.update(PYTHONHASHSEED="0", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", _BOOT, places],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        cwd=home.anchor,
        env=environment,
        # Ctrl-C goes to the client alone, which then stops the worker.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _library_folders() -> list[str]:
    """The entries of our own path that packages were installed into."""
    sites = {Path(p).resolve() for p in (*site.getsitepackages(), site.getusersitepackages())}
    here = Path.cwd()
    folders = [
        str(folder)
        for folder in (Path(entry).resolve() for entry in sys.path)
        if folder in sites or (not here.is_relative_to(folder) and any(folder.glob("*.dist-info")))
    ]
    # A dependency that is installed nowhere was built from source, or copied onto the path.
    for name in _DEPENDENCIES:
        if PathFinder.find_spec(name, folders) is None:
            spec = importlib.util.find_spec(name)
            if spec and spec.origin and spec.submodule_search_locations:
                folder = Path(spec.origin).resolve().parents[1]
                folders += [str(folder)] if folder != here else []
    return folders
