"""The worker's side: answers calls until the client goes away."""

from __future__ import annotations

import faulthandler
import os
import pickle
import pkgutil
import queue
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path
from typing import IO, TYPE_CHECKING

from rewriter.worker import wire

if TYPE_CHECKING:
    import torch

_MEMORY_POLL_SECONDS = 0.05


def serve() -> None:
    incoming, outgoing = _take_pipes()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    warnings.simplefilter("ignore")
    settings: wire.Settings = pickle.loads(requests.get())
    try:
        device = _open_device(settings.device)
    except (ImportError, LookupError) as error:
        wire.send(outgoing, pickle.dumps(wire.Reply(error=str(error))))
        return
    limit = _resident_bytes() + settings.megabytes * 2**20
    threading.Thread(target=_cap_memory, args=(limit,), daemon=True).start()
    wire.send(outgoing, pickle.dumps(wire.Reply()))
    while True:
        request = requests.get()
        # The client enforces the time cap. This ends an orphan whose call never frees the GIL.
        faulthandler.dump_traceback_later(2 * settings.seconds, exit=True)
        reply = _answer(request, device)
        faulthandler.cancel_dump_traceback_later()
        wire.send(outgoing, reply)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the protocol off the standard streams, where any library may read or print."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return pipes


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[bytes]) -> None:
    while (message := wire.receive(pipe)) is not None:
        requests.put(message)
    os._exit(0)  # However the client ended, its end of the pipe has closed.


def _open_device(name: str) -> torch.device:
    import torch

    torch.set_num_threads(1)
    if name == "auto":
        try:
            return _open_device("cuda")
        except LookupError:
            return torch.device("cpu")
    try:
        device = torch.device(name)
        if device.type not in ("cpu", "cuda", "mps"):
            raise RuntimeError("choose from auto, cpu, cuda, cuda:N and mps")
        if device.type == "cuda":
            if (device.index or 0) >= (count := torch.cuda.device_count()):
                raise RuntimeError(f"torch {torch.__version__} finds {count} CUDA devices")
            torch.cuda.set_device(device.index or 0)
        if device.type == "mps" and not torch.backends.mps.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no MPS device")
        return torch.zeros(1, device=device).device
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise LookupError(f"device {name!r} is not available: {cause}") from error


def _answer(request: bytes, device: torch.device) -> bytes:
    try:
        function, argument = pickle.loads(request)
        value = pkgutil.resolve_name(function)(argument, device)
        return pickle.dumps(wire.Reply(value, spent=_is_spent(device)))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
        return pickle.dumps(wire.Reply(error=text, spent=_is_spent(device)))


def _is_spent(device: torch.device) -> bool:
    """After a device-side assert, every later CUDA call in the process fails."""
    import torch

    try:
        torch.zeros(1, device=device).item()
    except RuntimeError:
        return True
    return False


def _cap_memory(limit: int) -> None:
    """Watches resident memory, since a limit on address space would break CUDA's reservations."""
    while _resident_bytes() <= limit:
        time.sleep(_MEMORY_POLL_SECONDS)
    os._exit(wire.OUT_OF_MEMORY)


def _resident_bytes() -> int:
    if sys.platform == "win32":
        import ctypes

        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then the peak working set and seven more.
        counters = (ctypes.c_uint64 * 9)()
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[1])
    import resource

    if sys.platform == "linux":  # Its `ru_maxrss` starts at the parent's.
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
