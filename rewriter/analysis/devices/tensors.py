"""Calls of torch's functions and of tensor methods: what they make, move and combine."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.calls import argument
from rewriter.analysis.devices import operators
from rewriter.analysis.devices.operators import operator_name
from rewriter.analysis.devices.trace import Fate, Operand
from rewriter.analysis.devices.values import (
    HOST,
    NUMBERS,
    NUMPY,
    PLAIN,
    REGISTERED,
    Home,
    Kind,
    Role,
    Value,
    container,
)
from rewriter.analysis.module import Module
from rewriter.analysis.torch_api import CASTS, RANDOM_FACTORIES, SIZED_FACTORIES

if TYPE_CHECKING:
    from rewriter.analysis.devices.frames import Frame

_INTEGRAL = r"bool|byte|char|long|short|u?int\d*"
_FACTORIES = (
    operators.COMPUTED_FACTORIES
    | operators.DATA_FACTORIES
    | operators.HOST_FACTORIES
    | RANDOM_FACTORIES
)
_SAME_RANK = operators.ELEMENTWISE | operators.RANDOM_DRAWS


def factory_name(module: Module, node: ast.AST) -> str | None:
    """The name within torch of a function that makes a tensor out of no other: `zeros`."""
    if not isinstance(node, ast.Call):
        return None
    dotted = module.qualified(node.func) or ""
    if dotted.startswith("torch.") and dotted.removeprefix("torch.") in _FACTORIES:
        return dotted.removeprefix("torch.")
    return legacy_type(module, node.func)


def legacy_type(module: Module, node: ast.expr) -> str | None:
    """The name within torch of a type such as `cuda.LongTensor`.

    An alias that can stand for a CPU type or for its CUDA twin counts as the twin.
    """
    options = [node]
    if isinstance(node, ast.Name) and "Tensor" in module.source.text and not module.qualified(node):
        options = [(found and found.assigned) or node for found in module.reaching(node)]
    options = [
        p for o in options for p in ([o.body, o.orelse] if isinstance(o, ast.IfExp) else [o])
    ]
    texts = [
        str(o.value) if isinstance(o, ast.Constant) else module.qualified(o) or "" for o in options
    ]
    names = {text.removeprefix("torch.") if text.startswith("torch.") else "" for text in texts}
    types = {name.removeprefix("cuda.") for name in names}
    return (
        max(names, key=len) if len(types) == 1 and types <= operators.LEGACY_TYPES.keys() else None
    )


def cast_to(legacy: str) -> str:
    """The method that gives the dtype of a legacy type."""
    return operators.LEGACY_TYPES[legacy.removeprefix("cuda.")]


def names_dtype(module: Module, node: ast.expr) -> bool:
    is_constant = re.fullmatch(r"torch\.[a-z]\w*", module.qualified(node) or "")
    return bool(
        is_constant
        or re.fullmatch(r"(?i)[\w.]*dtype\w*(\(.*\))?|.*\.dtype", module.source.segment(node))
    )


def as_tensor(operand: Operand) -> Operand:
    """An operand that can only be a tensor, or a sequence of them."""
    value = operand.value
    if value.kind is Kind.CONTAINER:
        items = (as_tensor(Operand(operand.node, item)).value for item in value.items)
        return Operand(operand.node, container(items, value.ordered))
    unknown = value.kind in (Kind.UNKNOWN, Kind.ARRAY) and value.homes
    return Operand(operand.node, replace(value, kind=Kind.TENSOR)) if unknown else operand


def without_host_arguments(
    frame: Frame, node: ast.Call, name: str, arguments: list[Operand]
) -> list[Operand]:
    host = [argument(node, *where) for where in operators.HOST_ARGUMENTS.get(name, ())]
    frame.trace.note(Fate.HOST, *(a.value for a in arguments if a.node in host))
    return [operand for operand in arguments if operand.node not in host]


def function(frame: Frame, node: ast.Call, dotted: str, arguments: list[Operand]) -> Value | None:
    """The result of a function of torch, or None if it is not one that is understood."""
    name = dotted.rpartition(".")[2]
    first = arguments[0].value if arguments else PLAIN
    if dotted == "torch.device":
        fixed = all(isinstance(other.node, ast.Constant) for other in arguments[1:])
        return (
            Value(Kind.DEVICE, first.homes) if fixed else Value.at(Kind.DEVICE, Role.OPAQUE, node)
        )
    if dotted in ("torch.autograd.Variable", "torch.autograd.variable.Variable"):
        return as_tensor(arguments[0]).value if arguments else None
    if dotted.startswith("torch.nn.") and name in ("Parameter", "Buffer"):
        frame.trace.note(Fate.ESCAPES, first)
        return Value(Kind.TENSOR, first.homes, rank=first.rank, classes=REGISTERED)
    if dotted == "torch.autograd.grad":
        given = (argument(node, 0, "outputs"), argument(node, 2, "grad_outputs"))
        result = frame.trace.combine(
            frame, node, [as_tensor(a) for a in arguments if a.node in given]
        )
        return container([Value(Kind.TENSOR, result.homes, sure=False)]) if result else None
    if dotted.startswith("torch.distributions."):  # A distribution is where its parameters are.
        result = frame.trace.combine(frame, node, arguments)
        return result and replace(result, sure=False)
    if dotted.startswith("torch.nn.init."):
        frame.trace.note(Fate.RANDOM, first)
        return first
    if dotted.startswith("torch.nn.utils.rnn.") and name != "pad_sequence":
        data = without_host_arguments(frame, node, name, arguments)[:1]
        packed = Value(Kind.TENSOR, data[0].value.homes if data else frozenset(), sure=False)
        lengths = Value(Kind.TENSOR, frozenset({HOST}))
        return (
            container([packed, lengths], ordered=True) if name == "pad_packed_sequence" else packed
        )
    if re.fullmatch(r"torch\.(is_\w+|numel|result_type|promote_types|get_default_dtype)", dotted):
        return PLAIN
    if operator_name(dotted) and arguments:
        if name not in operators.TAKE_NUMBERS:
            arguments = [as_tensor(arguments[0]), *arguments[1:]]
        return _operate(frame, node, name, arguments)
    return None


def method(
    frame: Frame, node: ast.Call, name: str, receiver: Operand, arguments: list[Operand]
) -> Value | None:
    """The result of a tensor method, or None if it is not one that is understood."""
    value = receiver.value
    if name in operators.PLAIN_METHODS:
        if name in ("item", "tolist"):
            frame.trace.note(Fate.READ, value)
        return NUMBERS if name in ("size", "tolist") and not arguments else PLAIN
    if name == "numpy":
        frame.trace.note(Fate.HOST, value)
        return NUMPY
    if name in ("to", "cuda", "cpu", "type", "type_as", "pin_memory"):
        return _convert(frame, node, name, value)
    if name in operators.DISTRIBUTION_METHODS and value.is_tensor:
        return _operate(frame, node, name, [receiver, *arguments])
    if name == "get_device":
        return Value(Kind.DEVICE, value.homes, sure=False)
    known = operator_name(f"torch.{name}") or operator_name(f"torch.{name.removesuffix('_')}")
    if not known or not (value.is_tensor or value.kind is Kind.UNKNOWN):
        return None
    if value.kind is Kind.UNKNOWN:
        if name in ("split", "copy", "sort", "add", "new"):  # Strings, lists and sets have these.
            return None
        receiver = Operand(receiver.node, replace(value, kind=Kind.ARRAY))
    result = _operate(frame, node, name, [receiver, *arguments])
    is_shared = name in operators.ARRAY_ATTRIBUTES and receiver.value.kind is Kind.ARRAY
    return replace(result, kind=Kind.ARRAY) if is_shared and result.is_tensor else result


def make(frame: Frame, node: ast.Call, name: str, arguments: list[Operand]) -> Value:
    """The result of a factory. A few also take a tensor, and then stay on its device."""
    takes_tensor = name == "normal" or name in operators.DATA_FACTORIES
    if takes_tensor and any(argument.value.kind is Kind.TENSOR for argument in arguments[:2]):
        return _operate(frame, node, name, arguments)
    made = Value(Kind.TENSOR, rank=_rank(frame, node, name), integral=_is_integral(node, name))
    keywords = {keyword.arg for keyword in node.keywords}
    if device := argument(node, None, "device"):
        return _place(frame, node, made, device)
    if name.startswith("cuda."):
        return frame.site(Role.PINNED, node, made)
    if keywords & {None, "out", "pin_memory", "names"}:
        frame.trace.note(Fate.ESCAPES, *(frame.values[keyword.value] for keyword in node.keywords))
        return replace(made, homes=frozenset({Home(Role.OPAQUE, node)}))
    return frame.site(Role.DEFAULT, node, made)


def _rank(frame: Frame, node: ast.Call, name: str) -> int | None:
    if name in ("eye", "tril_indices", "triu_indices"):
        return 2
    if name == "scalar_tensor":
        return 0
    if name in operators.DATA_FACTORIES:
        return _data_rank(frame, node.args[0]) if node.args else None
    if name in SIZED_FACTORIES or name in ("rand", "randn"):
        size = argument(node, None, "size")
        return _size_rank(frame, [size] if size else node.args[: 1 if name == "full" else None])
    if name.endswith("Tensor") and node.args and isinstance(node.args[0], ast.List):
        return _data_rank(frame, node.args[0])
    return 1 if name in operators.COMPUTED_FACTORIES or name == "randperm" else None


def _data_rank(frame: Frame, data: ast.expr) -> int | None:
    if isinstance(data, ast.List | ast.Tuple | ast.ListComp):
        inner = data.elt if isinstance(data, ast.ListComp) else next(iter(data.elts), None)
        return 1 + ((inner and _data_rank(frame, inner)) or 0)
    value = frame.values[data]
    is_number = value.kind is Kind.PLAIN or (
        isinstance(data, ast.BinOp) and value.kind is Kind.UNKNOWN
    )
    return 0 if is_number else 1 if value == NUMBERS else None


def _size_rank(frame: Frame, sizes: list[ast.expr]) -> int | None:
    if len(sizes) == 1 and isinstance(sizes[0], ast.Tuple | ast.List):
        sizes = sizes[0].elts
    elif len(sizes) == 1:
        whole = re.search(r"(?i)(shape|sizes|dims|^size)$", frame.text(sizes[0]))
        if whole or frame.values[sizes[0]].kind is Kind.CONTAINER:
            return None
    return None if any(isinstance(size, ast.Starred) for size in sizes) else len(sizes)


def _is_integral(node: ast.Call, name: str) -> bool:
    if dtype := argument(node, None, "dtype"):
        return bool(re.fullmatch(_INTEGRAL, ast.unparse(dtype).rpartition(".")[2]))
    if name in operators.DATA_FACTORIES or name == "arange":
        parts = [
            part for data in node.args for part in ast.walk(data) if isinstance(part, ast.expr)
        ]
        literal = (ast.List, ast.Tuple, ast.UnaryOp)
        return all(
            isinstance(p, literal) or isinstance(getattr(p, "value", None), int) for p in parts
        )
    cast = operators.LEGACY_TYPES.get(name, "")
    return name in ("randint", "randperm", "tril_indices", "triu_indices") or bool(
        re.fullmatch(_INTEGRAL, cast)
    )


def names_device(node: ast.expr) -> bool:
    """Whether a reference is named like a device: `DEVICE`, `self.dev1`, `x.device`."""
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    return bool(re.fullmatch(r"(?i)(.*_)?(dev|device)_?\d*", name))


def _place(frame: Frame, node: ast.Call, tensor: Value, named: ast.expr) -> Value:
    """A tensor on the device that an argument names."""
    device = frame.values[named]
    roles = {home.role for home in device.homes} - {Role.HOST}
    owner = frame.values.get(named.value, PLAIN) if isinstance(named, ast.Attribute) else device
    is_device = (
        device.kind is Kind.DEVICE or names_device(named)
    ) and owner.kind is not Kind.TENSOR
    is_index = isinstance(named, ast.Constant) and isinstance(named.value, int)
    if is_index or (is_device and roles and roles <= {Role.GPU, Role.STORED}):
        return frame.site(Role.PINNED, node, tensor)
    homes = device.homes or frozenset({Home(Role.OPAQUE, node)})
    return replace(tensor, kind=Kind.TENSOR, homes=homes)


def device_argument(module: Module, node: ast.Call) -> ast.expr | None:
    """What a call of `.to` takes its device from."""
    first = argument(node, 0, "device") or argument(node, None, "other")
    return (
        first if first and (legacy_type(module, first) or not names_dtype(module, first)) else None
    )


def _convert(frame: Frame, node: ast.Call, name: str, value: Value) -> Value:
    result = replace(value, sure=value.is_tensor, classes=frozenset())
    named = device_argument(frame.module, node)
    legacy = legacy_type(frame.module, named) if named and name == "type" else None
    if name == "type" and not node.args and not node.keywords:
        return PLAIN
    if (
        named
        and frame.values[named].kind is Kind.PLAIN
        and not isinstance(named, ast.Constant)
        and not legacy
    ):
        named = None  # A dtype under another name.
    if name in ("to", "type") and named is None and all(keyword.arg for keyword in node.keywords):
        return replace(result, integral=False)
    frame.trace.note(Fate.HOST if name == "pin_memory" else Fate.MOVED, value)
    if value.kind is Kind.CONTAINER:
        return value
    if name in ("cpu", "pin_memory"):
        return replace(result, kind=Kind.TENSOR, homes=frozenset({HOST}))
    if legacy:
        role = Role.PINNED if legacy.startswith("cuda.") else Role.DEFAULT
        return frame.site(
            role, node, replace(result, integral=bool(re.fullmatch(_INTEGRAL, cast_to(legacy))))
        )
    if name == "type":
        like = getattr(getattr(named, "func", None), "value", None)  # The `y` of `.type(y.type())`.
        homes = frame.values[like].homes if like in frame.values else {Home(Role.OPAQUE, node)}
        return replace(result, kind=Kind.TENSOR, homes=frozenset(homes))
    frame.trace.sent.update(value.off_cpu)
    if name == "cuda" and named is None:
        return frame.site(Role.PINNED, node, result)
    if named is None:
        return replace(result, kind=Kind.TENSOR, homes=frozenset({Home(Role.OPAQUE, node)}))
    return _place(frame, node, result, named)


def _operate(frame: Frame, node: ast.Call, spelled: str, arguments: list[Operand]) -> Value:
    name, first = spelled.removesuffix("_"), arguments[0].value
    in_place, trace = spelled != name and name != "requires_grad", frame.trace
    if in_place:
        trace.note(Fate.WRITTEN, first)
    if name in operators.RANDOM_DRAWS:
        trace.note(Fate.HOST if argument(node, None, "generator") else Fate.RANDOM, first)
    arguments = without_host_arguments(frame, node, name, arguments)
    if spelled in operators.FOLLOW_FIRST:
        arguments = arguments[:1]
    result = trace.combine(
        frame,
        node,
        arguments,
        in_place=in_place,
        scalars_mix=name not in operators.NO_CPU_SCALAR,
        one_dtype=name in operators.ONE_DTYPE,
    )
    if name in operators.COMPARISONS:
        return PLAIN
    result = result or Value.at(Kind.TENSOR, Role.OPAQUE, node)
    rank = _result_rank(frame, node, name, arguments, result)
    keeps_dtype = spelled in operators.FOLLOW_FIRST or name in (
        "unsqueeze",
        "tril",
        "triu",
        "t",
        "clone",
    )
    result = Value(
        Kind.TENSOR,
        result.homes,
        rank=rank,
        element=result.element and name in _SAME_RANK,
        integral=bool(re.fullmatch(_INTEGRAL, name))
        or (first.integral and keeps_dtype and name not in CASTS),
    )
    if device := argument(node, None, "device"):
        return _place(frame, node, result, device)
    return container([result]) if _gives_several(node, name, arguments) else result


def _operand_count(node: ast.Call, arguments: list[Operand]) -> int:
    """How many arguments are given by position, the receiver among them."""
    return len(node.args) + (not node.args or arguments[0].node is not node.args[0])


def _gives_several(node: ast.Call, name: str, arguments: list[Operand]) -> bool:
    keywords = {keyword.arg for keyword in node.keywords}
    if name in ("max", "min", "median"):
        return (
            "dim" in keywords
            or "axis" in keywords
            or (len(arguments) > 1 and not arguments[1].value.is_tensor)
        )
    if name == "where":
        return len(arguments) == 1
    if name.startswith("unique"):
        return bool(keywords - {"dim", "sorted"})
    return name in operators.SEVERAL_TENSORS or bool(keywords & {"as_tuple", "return_indices"})


def _result_rank(
    frame: Frame, node: ast.Call, name: str, arguments: list[Operand], result: Value
) -> int | None:
    if name in operators.REDUCTIONS:
        return 0 if len(arguments) == 1 else None
    if name in _SAME_RANK or name.endswith("_like"):
        return result.rank
    if name == "unsqueeze" and result.rank is not None:
        return result.rank + 1
    if name in ("view", "reshape") and len(node.args) > 1 and arguments[0].node is not node.args[0]:
        return _size_rank(frame, node.args)
    return None
