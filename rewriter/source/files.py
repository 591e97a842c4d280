"""Finding Python files, and replacing one without ever leaving it half written."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_FOREIGN_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def python_files(folder: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """The Python files below a folder, outside hidden folders and installed environments."""
    for parent, folders, files in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not _is_foreign(Path(parent, name)))
        yield from (Path(parent, n) for n in sorted(files) if n.endswith(".py") and n[0] != ".")


def _is_foreign(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _FOREIGN_FOLDERS:
        return True
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def replace_contents(path: Path, old: bytes, new: bytes) -> None:
    """Atomically write `new`, provided that the file still holds `old`."""
    target = path.resolve()  # Renaming over a symbolic link would replace the link.
    status = target.stat()
    # A rename needs no permission on the file itself, so honour its mode here.
    if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
        raise PermissionError("the file is read-only")
    handle, name = tempfile.mkstemp(dir=target.parent, prefix=".torchmend-", suffix=".tmp")
    temporary = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(new)
            file.flush()
            os.fsync(file.fileno())
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # Root in a container, on a user's files.
            os.chown(temporary, status.st_uid, status.st_gid)
        shutil.copymode(target, temporary)
        if target.read_bytes() != old:
            raise OSError("the file changed while torchmend was running")
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
