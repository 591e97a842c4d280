"""Unified diffs that `git apply` accepts."""

from __future__ import annotations

import difflib
import io
import os
import re
from collections.abc import Iterator


def unified_diff(name: str, old: bytes, new: bytes) -> Iterator[bytes]:
    """The lines of the diff. It is made of bytes, since files differ in encoding and line ends."""
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    labels = _label("a", name), _label("b", name)
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, *labels):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _label(side: str, name: str) -> bytes:
    path = os.fsencode(f"{side}/{name}")
    quoted = re.sub(rb'[\x00-\x1f\x7f"\\]', lambda found: b"\\%03o" % found[0][0], path)
    if quoted != path:
        return b'"' + quoted + b'"'
    return path + b"\t" if b" " in path else path  # The tab tells `patch` where the name ends.
