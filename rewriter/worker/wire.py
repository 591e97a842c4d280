"""What passes between the client and the worker: pickles, each after its length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO, Any

OUT_OF_MEMORY = 86  # The worker's exit status when it goes over its cap.
_HEADER_BYTES = 8


@dataclass(frozen=True)
class Settings:
    """The first request. Each later one is a function's name and its argument."""

    device: str
    seconds: float
    megabytes: int


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str | None = None
    spent: bool = False  # The device is in a state that only a new process can clear.


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_HEADER_BYTES) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """The next message, or None once the other side is gone."""
    header = pipe.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        return None
    length = int.from_bytes(header)
    message = pipe.read(length)
    return message if len(message) == length else None
