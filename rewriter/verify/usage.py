"""Guesses from the old code's syntax what its inputs must be like.

A guess is only where the search for working inputs starts, so a wrong one costs time and no more.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from rewriter.verify.program import names_in

# An input, and how many of its dimensions have been indexed away.
_Origins = list[tuple[str, int]]

_SAME_SHAPE = frozenset(
    """abs clamp clone contiguous cpu data detach exp log numpy relu round sigmoid softmax sqrt tanh
    to tolist type_as list reversed sorted max min""".split()
)
_CASTS = frozenset("long float double half bool int".split())
_MAKES_FROM_SIZES = frozenset(
    "range arange zeros ones empty eye new_zeros new_ones new_empty".split()
)
_TAKES_SIZES = frozenset(
    "view reshape expand repeat narrow unfold roll topk size unsqueeze".split()
)
_SIZE_KEYWORDS = frozenset("dim axis k stride padding dilation groups kernel_size".split())
_RANKS = {
    **dict.fromkeys("dot outer cross len matmul linear cat softmax".split(), 1),
    **dict.fromkeys("mm t T mT trace diagonal tril triu cdist inverse det".split(), 2),
    **dict.fromkeys("bmm conv1d avg_pool2d max_pool2d adaptive_avg_pool2d".split(), 3),
    **dict.fromkeys("conv2d interpolate".split(), 4),
}


@dataclass
class Usage:
    rank: int = 0
    sizes: dict[int, int] = field(default_factory=dict)  # By axis.
    methods: bool = False  # It is used as only a tensor or an array can be.
    scalar: bool = False  # What is left after indexing it is used as one number.
    integer: bool = False
    bound: bool = False  # It is where a `range` stops.
    mask: bool = False
    dtype: bool = False
    device: bool = False
    exponent: bool = False
    in_math: bool = False  # It reaches a `math` function, which works in double precision.


class Usages:
    def __init__(self, tree: ast.Module, keys: Collection[str]) -> None:
        self.of: dict[str, Usage] = defaultdict(Usage)
        self._keys = keys
        self._origins: dict[str, _Origins] = {key: [(key, 0)] for key in keys}
        self._sources: dict[str, list[str]] = defaultdict(list)
        self._helpers: dict[str, ast.FunctionDef] = {}
        self._visit_all(tree.body)

    def inputs_behind(self, names: Iterable[str]) -> list[str]:
        """The inputs that any of the names were computed from, nearest first."""
        found = list(dict.fromkeys(names))
        for name in found:
            found += [source for source in self._sources[name] if source not in found]
        return [name for name in found if name in self._keys]

    def _mark(self, origins: _Origins, *flags: str) -> None:
        for key, _ in origins:
            for flag in flags:
                setattr(self.of[key], flag, True)

    def _need_rank(self, origins: _Origins, rank: int) -> None:
        for key, depth in origins:
            self.of[key].rank = max(self.of[key].rank, depth + rank)

    def _need_size(self, origins: _Origins, axis: int, size: int) -> None:
        for key, depth in origins:
            sizes = self.of[key].sizes
            sizes[depth + axis] = max(size, sizes.get(depth + axis, 0))

    def _need_dim(self, origins: _Origins, node: ast.expr) -> None:
        for part in node.elts if isinstance(node, ast.Tuple) else [node]:
            if (dim := _integer(part)) is not None:
                self._need_rank(origins, max(dim + 1, -dim))

    def _items(self, origins: _Origins) -> _Origins:
        self._need_rank(origins, 1)
        return [(key, depth + 1) for key, depth in origins]

    def _bind(self, target: ast.expr, origins: _Origins, value: ast.AST) -> None:
        for name in names_in(target):
            self._sources[name] += names_in(value)
        match target:
            case ast.Name(id=name):
                self._origins[name] = origins
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                self._need_size(origins, 0, len(parts))
                for part in parts:
                    self._bind(part, self._items(origins), value)
            case _:
                self._visit(target)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(elts=parts), ast.Tuple(elts=values):
                for part, each in zip(parts, values, strict=False):
                    self._assign(part, each)
                return
            case (
                ast.Tuple(elts=parts),
                ast.Attribute(owner, "shape") | ast.Call(ast.Attribute(owner, "size")),
            ):
                self._need_rank(self._visit(owner), len(parts))
        self._bind(target, self._visit(value), value)

    def _iterate(self, target: ast.expr, source: ast.expr) -> None:
        match target, source:
            case ast.Tuple(elts=[count, item]), ast.Call(ast.Name("enumerate"), [inner, *_]):
                self._bind(count, [], inner)
                self._iterate(item, inner)
            case ast.Tuple(elts=parts), ast.Call(ast.Name("zip"), sources):
                for part, each in zip(parts, sources, strict=False):
                    self._iterate(part, each)
            case _:
                self._bind(target, self._items(self._visit(source)), source)

    def _visit_all(self, nodes: Iterable[ast.AST]) -> _Origins:
        return list(dict.fromkeys(origin for node in nodes for origin in self._visit(node)))

    def _visit(self, node: ast.AST) -> _Origins:
        match node:
            case ast.Name(id=name):
                return self._origins.get(name, [])
            case ast.FunctionDef(name=name):
                self._helpers[name] = node
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value)
            case ast.AugAssign(target, _, value):
                self._bind(target, self._visit_all([target, value]), value)
            case ast.For(target, source, body, otherwise):
                self._iterate(target, source)
                self._visit_all([*body, *otherwise])
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                for loop in loops:
                    self._iterate(loop.target, loop.iter)
                    self._mark(self._visit_all(loop.ifs), "scalar")
                self._visit(item)
            case ast.If(test, body, otherwise) | ast.While(test, body, otherwise):
                self._mark(self._visit(test), "scalar")
                self._visit_all([*body, *otherwise])
            case ast.IfExp(test, body, otherwise):
                self._mark(self._visit(test), "scalar")
                return self._visit_all([body, otherwise])
            case ast.Subscript(ast.Attribute(owner, "shape"), dim):
                self._need_dim(self._visit(ast.Attribute(owner, "data")), dim)
            case ast.Subscript(owner, index):
                return self._subscript(self._visit(owner), index)
            case ast.Attribute(owner, name):
                self._mark(origins := self._visit(owner), "methods")
                self._need_rank(origins, _RANKS.get(name, 0))
                return origins if name in _SAME_SHAPE else []
            case ast.Call():
                return self._call(node)
            case ast.BinOp(left, ast.MatMult(), right):
                self._need_rank(self._visit_all([left, right]), 1)
            case ast.BinOp(left, ast.Pow() | ast.LShift(), right):
                self._mark(self._visit(right), "exponent")
                return self._visit(left)
            case ast.UnaryOp(ast.Invert(), operand):
                self._mark(origins := self._visit(operand), "mask")
                return origins
            case ast.BinOp() | ast.UnaryOp() | ast.BoolOp() | ast.Compare() | ast.Return():
                return self._visit_all(ast.iter_child_nodes(node))
            case ast.Tuple(elts=parts):  # Most often a shape.
                return self._visit_all(parts)
            case _:
                self._visit_all(ast.iter_child_nodes(node))
        return []

    def _subscript(self, origins: _Origins, index: ast.expr) -> _Origins:
        axis = dropped = 0
        for part in index.elts if isinstance(index, ast.Tuple) else [index]:
            if isinstance(part, ast.Constant) and part.value in (None, ...):
                continue
            if isinstance(part, ast.Slice):
                self._mark(self._visit_all(ast.iter_child_nodes(part)), "integer", "scalar")
                least = _integer(part.upper) or 0
            else:
                if not isinstance(part, ast.Compare):
                    self._mark(self._visit(part), "integer")
                dropped += 1
                least = 0 if (at := _integer(part)) is None else max(at + 1, -at)
            if least > 2:
                self._need_size(origins, axis, least)
            axis += 1
        self._need_rank(origins, axis)
        return [(key, depth + dropped) for key, depth in origins]

    def _call(self, call: ast.Call) -> _Origins:
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if owner is None and name in self._helpers:
            return self._inline(self._helpers[name], call.args)
        receiver = self._visit(owner) if owner else []
        arguments = [self._visit(argument) for argument in call.args]
        passed = [origin for origins in arguments for origin in origins]
        subject = receiver or (arguments[0] if arguments else [])
        library = self._library(owner)
        self._mark(receiver if library in (None, "math") else subject, "methods")
        for origins in [receiver, *arguments[:2]]:
            self._need_rank(origins, _RANKS.get(name, 0))
        if name.startswith("conv"):  # After the weight come the bias, then the stride and its kin.
            self._need_rank([o for origins in arguments[2:3] for o in origins], 1)
            self._mark([o for origins in arguments[3:] for o in origins], "integer", "scalar")
        if name in self._keys:  # A layer.
            self._need_rank(passed, 1)
            self._mark(passed, "methods")
        for keyword in call.keywords:
            value = self._visit(keyword.value)
            if keyword.arg in _SIZE_KEYWORDS:
                self._mark(value, "integer", "scalar")
            if keyword.arg in ("dtype", "device") and isinstance(keyword.value, ast.Name):
                self._mark(value, keyword.arg)
            if keyword.arg in ("dim", "axis") and name != "stack":
                self._need_dim(subject, keyword.value)
        if name in _MAKES_FROM_SIZES or (name in _TAKES_SIZES and not library):
            self._mark(passed, "integer", "scalar")
        elif name in _TAKES_SIZES and library:
            self._mark([o for origins in arguments[1:] for o in origins], "integer", "scalar")
        elif name in ("full", "new_full") and arguments:
            self._mark(arguments[0], "integer", "scalar")
        if name == "range" and arguments:
            self._mark(arguments[:2][-1], "bound")
        elif name in ("size", "sum", "mean", "transpose", "permute", "flatten") and receiver:
            self._need_dim(receiver, ast.Tuple(call.args))
        elif name in ("where", "masked_fill", "masked_fill_") and arguments:
            self._mark(arguments[0] if not isinstance(call.args[0], ast.Compare) else [], "mask")
        elif library == "math":
            self._mark(passed, "scalar", "in_math")
        elif name == "item" or (owner is None and name in ("int", "float", "max", "min")):
            self._mark(receiver + passed, "scalar")
            return receiver + passed if name not in _CASTS else []
        reduces = owner is not None and name in ("max", "min")
        return subject if name in _SAME_SHAPE | _CASTS and not reduces else []

    def _library(self, owner: ast.expr | None) -> str | None:
        """The imported name in `torch.linalg.norm`, as opposed to a variable in `x.norm`."""
        while isinstance(owner, ast.Attribute):
            owner = owner.value
        return owner.id if isinstance(owner, ast.Name) and owner.id not in self._origins else None

    def _inline(self, helper: ast.FunctionDef, arguments: Sequence[ast.expr]) -> _Origins:
        passed = [self._visit(argument) for argument in arguments]
        outer = dict(self._origins)
        for parameter, origins, value in zip(helper.args.args, passed, arguments, strict=False):
            self._bind(ast.Name(parameter.arg), origins, value)
        del self._helpers[helper.name]  # It may call itself.
        returned = self._visit_all(helper.body)
        self._helpers[helper.name], self._origins = helper, outer
        return returned


def _integer(node: ast.expr | None) -> int | None:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return -value
    return None
