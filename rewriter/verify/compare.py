"""Says how two records of a call differ. docs/verification.md lists what is let through."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rewriter.verify.record import Array, Container, Record, is_under

HALF_EPSILON = torch.finfo(torch.float16).eps
# Well above a double's own, yet far below what a detour through float32 costs.
_DOUBLE_EPSILON = 1e-12
# How much further than a nudge of its inputs moved the old code the new code may be.
_NUDGE_FACTOR = 4
_GRADIENT = "the gradient of"


class Differs(Exception):
    """The new code does not do what the old code did. The message is one line."""


class ValuesDiffer(Differs):
    """Only in numbers, which rounding may yet explain."""


@dataclass(frozen=True)
class Rounding:
    """What is known of the old code's own rounding, beyond the dtypes in its record."""

    epsilon: float = 0.0  # That of the least precise value that it computed.
    magnitude: float = 0.0  # That of terms which may have cancelled.
    steepest: float = 0.0  # The same in the backward pass.
    nudged: Sequence[Record] = ()  # Its runs on inputs a few units in the last place away.


def epsilon_of(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


def compare(
    old: Record,
    new: Record,
    rounding: Rounding = Rounding(),
    *,
    devices: bool = True,
    ignore: Collection[str] = (),
) -> float:
    """The largest error, relative to the size of its tensor. Raises `Differs`."""
    paths = [path for path in old.seen if not is_under(path, ignore)]
    for path in paths:
        if path not in new.seen:
            raise Differs(f"`{path}` is missing")
        _compare_form(path, old.seen[path], new.seen[path], devices)
    _compare_effects(old, new)
    arrays = (value for value in old.seen.values() if isinstance(value, Array))
    epsilon = max(_DOUBLE_EPSILON, rounding.epsilon, *(epsilon_of(a.values.dtype) for a in arrays))
    others = [dict(_numbers(run, paths)) for run in rounding.nudged]
    news = dict(_numbers(new, paths))
    largest = 0.0
    for what, before in _numbers(old, paths):
        if what.startswith(_GRADIENT) and before.isnan().any():
            continue  # It is spoilt already, and operators differ in how far a NaN spreads.
        # A missing gradient counts as zeros.
        after = news.get(what, torch.zeros_like(before))
        nudged = [run[what] for run in others if what in run and run[what].shape == before.shape]
        magnitude = max(rounding.magnitude, rounding.steepest if what.startswith(_GRADIENT) else 0)
        error = _compare_values(what, before, after, epsilon, magnitude, nudged)
        largest = max(largest, error)
    if not old.gradients and not old.backward_error:
        for path, gradient in new.gradients.items():
            if gradient.count_nonzero():
                raise Differs(f"`{path}` gets a gradient, and got none")
    return largest


def _describe(value: Any) -> str:
    if isinstance(value, Array):
        return "a tensor" if value.kind == "tensor" else "a numpy array"
    return value.summary if isinstance(value, Container) else f"a {type(value).__name__}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number)


def _compare_form(path: str, old: Any, new: Any, devices: bool) -> None:
    def require(what: str, before: object, after: object) -> None:
        if before != after:
            raise Differs(f"{what}`{path}` is {after}, and was {before}")

    if type(old) in (int, float) and old == 0 and isinstance(new, Array):
        return  # A sum over no items. That the tensor holds zeros is checked with the values.
    require("", _describe(old), _describe(new))
    if not isinstance(old, Array):
        if not _is_number(old) and (devices or not isinstance(old, torch.device)):
            require("", old, new)
        return
    require("the dtype of ", old.values.dtype, new.values.dtype)
    require("the shape of ", tuple(old.values.shape), tuple(new.values.shape))
    if devices:
        require("the device of ", old.device, new.device)
    if old.contiguous and not new.contiguous:
        raise Differs(f"`{path}` is no longer contiguous")
    if old.requires_grad and not new.requires_grad and old.values.numel():
        raise Differs(f"`{path}` no longer requires grad")


def _compare_effects(old: Record, new: Record) -> None:
    if old.drew != new.drew:
        raise Differs("the random state differs afterwards")
    for first, second in sorted(old.overlaps ^ new.overlaps):
        gained = (first, second) in new.overlaps
        if first not in old.seen or second not in old.seen:
            continue
        if first != second:
            verb = "now share" if gained else "no longer share"
            raise Differs(f"`{first}` and `{second}` {verb} memory")
        if gained:
            raise Differs(f"elements of `{first}` now share memory")
    if new.backward_error and not old.backward_error:
        raise Differs(f"the backward pass raises {first_line(new.backward_error)}")


def first_line(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message[:160]}"


def _numbers(run: Record, paths: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
    for path in paths:
        value = run.seen.get(path)
        if isinstance(value, Array):
            yield f"`{path}`", value.values
        elif isinstance(value, int) and value.bit_length() > 63:
            yield f"`{path}`", torch.tensor(hash(value))
        elif _is_number(value):
            yield f"`{path}`", torch.from_numpy(np.array(value))
    for path, gradient in run.gradients.items():
        yield f"{_GRADIENT} `{path}`", gradient


def _widened(values: Tensor) -> Tensor:
    return torch.view_as_real(values.to(torch.cdouble)) if values.is_complex() else values.double()


def _gap(old: Tensor, new: Tensor) -> Tensor:
    """Zero where the two agree, as NaN does with NaN, and infinite where only one is finite."""
    same = (old == new) | (old.isnan() & new.isnan())
    return (old - new).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def _compare_values(
    what: str, old: Tensor, new: Tensor, epsilon: float, magnitude: float, nudged: list[Tensor]
) -> float:
    if not new.numel() or (old.shape == new.shape and torch.equal(old, new)):
        return 0.0
    exact = not epsilon_of(old.dtype)
    if exact:
        gap = (old != new).double()
        if any(not torch.equal(old, other) for other in nudged):
            return 0.0
        allowed = scale = 0.0
    else:
        wide = _widened(old)
        gap = _gap(wide, _widened(new))
        # Half precision overflows on the way where a wider computation does not.
        if what.startswith(_GRADIENT) or epsilon >= HALF_EPSILON:
            gap = gap.masked_fill(~wide.isfinite(), 0)
        finite = wide.abs().nan_to_num(0, 0)
        # A few huge entries, such as a mask's -1e9, must not hide errors in the others.
        scale = float(finite.max())
        local = finite.clamp(min=min(scale, 100 * max(magnitude, 1.0))).clamp(min=magnitude)
        units = 4 if epsilon >= HALF_EPSILON else 32
        moved = max((float(_gap(wide, _widened(other)).max()) for other in nudged), default=0.0)
        allowed = units * epsilon * local + _NUDGE_FACTOR * moved  # type: ignore[assignment]
    if (wrong := gap > allowed).any():
        at = tuple(wrong.nonzero()[0].tolist())[: new.dim()]
        before, after = old.expand(new.shape)[at].item(), new[at].item()
        where = f" at {list(at)}" if at else ""
        raise ValuesDiffer(f"{what}{where} is {after:.9g}, and was {before:.9g}")
    return 0.0 if exact or moved else float(gap.max()) / max(scale, magnitude, epsilon)
