"""A generated program, and what its parameters admit."""

import enum
from dataclasses import dataclass, field

FUNCTION = "run"
TRIP_SIZES = "nmk"  # Of the levels of a nest.
ITEM_SIZES = "de"  # Of what one trip handles.
TABLE_SIZE = "v"  # Of a dim that is indexed by data.
ANY_DIMS = "*"  # Stands for dims whose number differs from call to call.


class Role(enum.Enum):
    DATA = enum.auto()
    MASK = enum.auto()
    INDICES = enum.auto()  # Into a dim of `TABLE_SIZE`.
    LENGTHS = enum.auto()  # Up to `TABLE_SIZE`.
    SIZE = enum.auto()
    OFFSET = enum.auto()
    NUMBER = enum.auto()
    FLAG = enum.auto()
    LAYER = enum.auto()


@dataclass
class Parameter:
    name: str
    role: Role
    dims: tuple[str, ...] = ()  # Expressions in the sizes.
    annotation: str = ""
    exact: bool = False  # It gives a size, so it is no longer than the loop needs.
    written: bool = False
    optional: bool = False


@dataclass
class Program:
    text: str
    parameters: list[Parameter] = field(default_factory=list)
