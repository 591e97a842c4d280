"""Starts the worker on first use, and hands it calls. Imports no torch."""

from __future__ import annotations

import contextlib
import pickle
import queue
import tempfile
import threading
from typing import IO, Any

from rewriter.worker import launch, wire

# Importing torch from a cold network disk can take minutes.
_START_SECONDS = 300.0


class WorkerUnavailable(Exception):
    """The worker cannot start, or the device that was asked for is not there."""


class WorkerLost(Exception):
    """The worker died or ran out of time during one call. The next call gets a new one."""


class WorkerError(Exception):
    """The function raised. The message has the type, the message and the innermost line."""


class Worker:
    def __init__(self, device: str = "auto", seconds: float = 60, megabytes: int = 4096) -> None:
        """`seconds` caps each call, and `megabytes` the memory taken after torch has loaded."""
        self.device = device
        self._seconds, self._megabytes = seconds, megabytes
        self._process: _Process | None = None
        self._unavailable: str | None = None

    def call(self, function: str, argument: Any) -> Any:
        """Run `function(argument, device)` in the worker; it is named as `package.module:name`."""
        request = pickle.dumps((function, argument))
        try:
            reply = self._started().ask(request, self._seconds)
        except BaseException:  # Ctrl-C too: a late reply must not answer the next call.
            self.close()
            raise
        if reply.spent:
            self.close()
        if reply.error is not None:
            raise WorkerError(reply.error)
        return reply.value

    def close(self) -> None:
        """Stop the process, if there is one."""
        process, self._process = self._process, None
        if process is not None:
            process.stop()

    def _started(self) -> _Process:
        if self._process is not None and not self._process.alive():
            self.close()
        if self._process is None and self._unavailable is None:
            settings = wire.Settings(self.device, self._seconds, self._megabytes)
            try:
                self._process = _Process()
                self._unavailable = self._process.ask(pickle.dumps(settings), _START_SECONDS).error
            except (OSError, WorkerLost) as error:
                self._unavailable = f"cannot start the process that runs torch: {error}"
        if self._unavailable is not None or self._process is None:
            raise WorkerUnavailable(self._unavailable)
        return self._process


class _Process:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `stop`.
        self._child = launch.start(self._log)
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Pipes cannot be read with a timeout on Windows, so a thread does the waiting.
        threading.Thread(target=self._listen, args=(self._child.stdout,), daemon=True).start()

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            while (message := wire.receive(pipe)) is not None:
                self._replies.put(message)
        self._replies.put(None)

    def alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, request: bytes, seconds: float) -> wire.Reply:
        assert self._child.stdin is not None
        with contextlib.suppress(OSError):  # If it has died, the listener says so.
            wire.send(self._child.stdin, request)
        try:
            message = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise WorkerLost(f"the worker took more than {seconds:g} s") from None
        if message is None:
            raise WorkerLost(self._cause_of_death())
        reply: wire.Reply = pickle.loads(message)
        return reply

    def _cause_of_death(self) -> str:
        status = self._child.wait()
        if status == wire.OUT_OF_MEMORY:
            return "the worker went over its memory cap"
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"the worker died with status {status}", *last_words])

    def stop(self) -> None:
        assert self._child.stdin is not None
        self._child.kill()
        self._child.wait()
        with contextlib.suppress(OSError):  # Closing flushes what a dead worker did not read.
            self._child.stdin.close()
        self._log.close()
