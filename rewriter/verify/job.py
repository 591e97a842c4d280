"""What the verifier is asked and what it answers. Imports no torch, so any process can use it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


class Admits(enum.Flag):
    """The Python types that a free variable may have."""

    TENSOR = enum.auto()
    ARRAY = enum.auto()
    LIST = enum.auto()  # A list or tuple: of `item` if that is given, else of anything.
    INT = enum.auto()
    FLOAT = enum.auto()
    BOOL = enum.auto()
    DTYPE = enum.auto()
    DEVICE = enum.auto()
    LAYER = enum.auto()
    DICT = enum.auto()  # With the keys 0, 1, 2 and so on, so that it indexes as a list does.
    NUMBER = INT | FLOAT
    DATA = TENSOR | ARRAY | LIST | DICT | NUMBER


@dataclass(frozen=True)
class Input:
    """All that the source shows of one free variable. What is left out is the verifier's to vary.

    `shape` and `value` are Python expressions over symbols, which inputs share where the source
    ties them together: `n1` is any int, `s1` an int from 0 up, and `t1` a tuple of those, of any
    length. So `(s1 * 2, t4[0], *t4[2:])` is a shape. They may use `len`, `min` and `max`.

    `dtype` is the name of one, `default`, or a symbol: `d1` for any dtype, `f1` for a floating
    one. `device` is `cpu`, `default` (where a factory with no `device=` puts it), or a symbol `v1`.
    """

    admits: Admits = Admits.DATA
    shape: str | None = None  # For a list, its length is the first size.
    value: str | None = None  # For an int, or for a float whose value is known.
    dtype: str | None = None
    device: str | None = None
    item: Input | None = None
    index: bool = False  # Its elements are used as indices, so they are int32, int64 or `int`.
    private: bool = False  # It shares storage with no other input.
    contiguous: bool = False
    layer: str | None = None  # An expression over `torch` and symbols that builds a stand-in.


@dataclass(frozen=True)
class Job:
    """Two versions of some statements, which must do the same to the same free variables."""

    old: str
    new: str
    # Keyed by the expression as `ast.unparse` gives it: `x`, `self.weight`, `parts[k]`. The longest
    # key that matches stands for that expression wherever it occurs, and it is never evaluated.
    inputs: dict[str, Input]
    results: tuple[str, ...] = ()  # Names that are bound here and read by later code.
    imports: dict[str, str] = field(default_factory=dict)  # {"F": "torch.nn.functional"}
    # Conditions that the source ensures, as expressions over the symbols and inputs.
    given: tuple[str, ...] = ()
    # The run-time check in `new` that picks the fast path, as an expression over the inputs.
    # Some trials must satisfy it.
    guard: str | None = None


class Status(enum.StrEnum):
    PASSED = "passed"
    DIFFERS = "differs"
    UNCHECKED = "could not check"


@dataclass(frozen=True)
class Verdict:
    status: Status
    device: str  # As users know it: `cpu`, `cuda:0 (NVIDIA H100 80GB HBM3)`.
    trials: int = 0  # Those in which the old code returned.
    largest_error: float = 0.0
    detail: str = ""  # Unless it passed: what differed, with the seed and inputs, or what failed.
