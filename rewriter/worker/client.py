"""Starts the worker on first use, and hands it calls."""

from __future__ import annotations

from typing import Any


class WorkerUnavailable(Exception):
    """The worker cannot start, or the device that was asked for is not there."""


class WorkerLost(Exception):
    """The worker died or ran out of time during one call. The next call gets a new one."""


class Worker:
    def __init__(self, device: str = "auto") -> None:
        self.device = device

    def call(self, function: str, argument: Any) -> Any:
        """Run `function(argument, device)` in the worker; it is named as `package.module:name`."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop the process, if there is one."""
