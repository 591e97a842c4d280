"""What one use of a value shows about it, given that the use does not raise."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis import torch_api
from rewriter.analysis.calls import argument
from rewriter.analysis.facts import families
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.module import Module

# Modules have these too.
_MODULE_METHODS = {"bfloat16", "cpu", "cuda", "double", "float", "half"}
_TAKE_A_TENSOR = (
    families.UNARY
    | families.REDUCTIONS.keys()
    | families.ALONG_DIM.keys()
    | families.RESHAPES
    | families.ORDERINGS
    | families.OTHERS - {"einsum"}
    | torch_api.LIKE_FACTORIES
)
_TAKE_SIZES = torch_api.SIZED_FACTORIES | {"rand", "randn", "eye"}


@dataclass(frozen=True)
class Clue:
    kind: Kind = Kind.ANY
    rank: int | None = None
    least_rank: int = 0
    layer: ast.expr | None = None  # The clue holds only if this is one of torch's layers.


_Clues = Iterator[tuple[ast.expr, Clue]]


def from_use(module: Module, node: ast.AST) -> _Clues:
    """Clues about the operands of one node."""
    match node:
        case ast.Attribute(attr="shape" | "ndim"):
            yield node.value, Clue(Kind.SHAPED)
        case ast.Assign(targets=[ast.Tuple(elts=names)]) if owner := _shape_owner(node.value):
            count = len(names)
            yield owner, Clue(least_rank=count - 1) if has_star(names) else Clue(rank=count)
        case ast.Subscript() if owner := _shape_owner(node.value):
            yield owner, Clue(least_rank=_rank_for(node.slice))
        case ast.Subscript(slice=ast.Tuple(elts=indices)):
            slices = sum(isinstance(index, ast.Slice) for index in indices)
            if slices:  # A dict can take a tuple too, but not one with a slice in it.
                numbers = sum(type(constant(index)) is int for index in indices)
                yield node.value, Clue(Kind.SHAPED, least_rank=slices + numbers)
        case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Pow()) if _is_number(node.left):
            yield node.right, Clue(Kind.NUMBER | Kind.SHAPED)
        case ast.Call():
            yield from _from_call(module, node)


def _from_call(module: Module, call: ast.Call) -> _Clues:
    dotted = module.qualified(call.func)
    if dotted == "builtins.range":
        yield from ((bound, Clue(Kind.INT)) for bound in call.args)
    elif dotted:
        yield from _from_function(call, dotted)
    elif isinstance(call.func, ast.Attribute):
        yield from _from_method(call, call.func)
    sizes = factory_sizes(module, call)
    if len(sizes) > 1:  # A lone one may be a whole shape.
        yield from ((size, Clue(Kind.INT)) for size in sizes)


def _from_function(call: ast.Call, dotted: str) -> _Clues:
    name = families.operator_name(dotted)
    if name is None:
        return
    match argument(call, None, "dtype"):
        case ast.Attribute(value=source, attr="dtype"):
            yield source, Clue(Kind.TENSOR)  # torch takes no dtype of numpy's.
    if name in _TAKE_A_TENSOR and call.args:
        yield call.args[0], Clue(Kind.TENSOR)
    yield from _from_operator(name, call.args)


def _from_method(call: ast.Call, method: ast.Attribute) -> _Clues:
    if len(call.args) == 1:
        yield call.args[0], Clue(Kind.TENSOR, layer=method)
    if _needs_a_tensor(call, method.attr):
        yield method.value, Clue(Kind.TENSOR)
        yield from _from_operator(method.attr, [method.value, *call.args])


def _needs_a_tensor(call: ast.Call, method: str) -> bool:
    """Whether a method, or the way that it is called, is one that only tensors have."""
    if method in torch_api.TENSOR_ONLY_METHODS - _MODULE_METHODS:
        return True
    if method == "view":  # An array's takes a dtype.
        return len(call.args) > 1 or any(constant(size) == -1 for size in call.args)
    names_a_dim = any(keyword.arg in ("dim", "keepdim") for keyword in call.keywords)
    return names_a_dim and method in families.REDUCTIONS


def _from_operator(name: str, arguments: list[ast.expr]) -> _Clues:
    if name == "size" and len(arguments) == 2:
        yield arguments[0], Clue(least_rank=_rank_for(arguments[1]))
    elif name == "permute" and len(arguments) > 2 and not has_star(arguments):
        yield arguments[0], Clue(rank=len(arguments) - 1)
    elif name in families.PRODUCTS:
        ranks = families.PRODUCTS[name] or (None, None)
        for operand, rank in zip(arguments, ranks, strict=False):
            yield operand, Clue(Kind.TENSOR, rank)


def factory_sizes(module: Module, call: ast.Call) -> list[ast.expr]:
    """The sizes in a call of `torch.zeros`, `x.new_ones` or the like."""
    name = (module.qualified(call.func) or "").removeprefix("torch.")
    if isinstance(call.func, ast.Attribute) and call.func.attr in torch_api.NEW_FACTORIES:
        name = call.func.attr.removeprefix("new_")
    if name not in _TAKE_SIZES or not call.args:
        return []
    sizes = call.args[:1] if name == "full" else call.args
    if isinstance(sizes[0], ast.Tuple | ast.List):
        sizes = sizes[0].elts
    return [size for size in sizes if not isinstance(size, ast.Starred)]


def rank_owner(node: ast.expr) -> ast.expr | None:
    """`x`, for `x.dim()`, `x.ndim` or `len(x.shape)`."""
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr="dim" | "ndimension")):
            return owner
        case ast.Attribute(value=owner, attr="ndim"):
            return owner
        case ast.Call(func=ast.Name(id="len"), args=[shape]):
            return _shape_owner(shape)
    return None


def _shape_owner(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Attribute(attr="shape"):
            return node.value
        case ast.Call(func=ast.Attribute(value=owner, attr="size"), args=[], keywords=[]):
            return owner
    return None


def constant(node: ast.expr) -> object:
    """The value of a literal. Anything else gives itself, which equals no value."""
    match node:
        case ast.Constant():
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
    return node


def _is_number(node: ast.expr) -> bool:
    return isinstance(constant(node), int | float)


def _rank_for(dim: ast.expr) -> int:
    number = constant(dim)
    return max(number + 1, -number) if isinstance(number, int) else 0


def has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)
