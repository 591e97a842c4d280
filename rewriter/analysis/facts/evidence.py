"""What a function's other statements show about its values, given that one statement is reached."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis import torch_api
from rewriter.analysis.facts import families
from rewriter.analysis.facts.annotations import annotated_kind
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import Comprehension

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
_TYPE_TESTS = {"isinstance", "is_tensor", "hasattr", "type", "callable"}
_JUMPS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_OPPOSITE = {ast.NotEq: ast.Eq, ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt}
Key = tuple[object, ...]


@dataclass(frozen=True)
class Clue:
    kind: Kind = Kind.ANY
    rank: int | None = None
    least_rank: int = 0
    layer: ast.expr | None = None  # The clue holds only if this is one of torch's layers.


def key_of(module: Module, node: ast.expr) -> Key | None:
    """Equal for two reads of one variable, attribute or item. None for other expressions."""
    match node:
        case ast.Name():
            return node.id, module.version(node)
        case ast.Constant():
            return (node.value,)
        case ast.Attribute() if base := key_of(module, node.value):
            return base, node.attr
        case ast.Subscript() if base := key_of(module, node.value):
            index = key_of(module, node.slice)
            return index and (base, index)
    return None


class Evidence:
    def __init__(self, module: Module, at: ast.stmt) -> None:
        self._module = module
        self.clues: dict[Key | None, list[Clue]] = defaultdict(list)
        self.sizes: list[ast.expr] = []  # Expressions that a factory took as a size.
        self.orderings: list[tuple[ast.expr, ast.expr, int]] = []  # left - right >= margin
        certain: set[ast.AST] = set()
        for root, holds in self._certain(at):
            certain.update(unconditional(root))
            if holds is not None:
                self._condition(root, holds)
        nodes = list(ast.walk(module.scope(at).frame.node))
        tested = {
            ast.unparse(node.args[0])
            for node in nodes
            if isinstance(node, ast.Call) and node.args and _last_name(node.func) in _TYPE_TESTS
        }
        for node in nodes:
            for subject, clue in self._uses(node):
                if node in certain:
                    self._add(subject, clue)
                elif not (tested and ast.unparse(subject) in tested) and not self._is_aside(
                    node, at
                ):
                    self._add(subject, Clue(clue.kind, layer=clue.layer))
            if node in certain and isinstance(node, ast.Call) and node.lineno < at.lineno:
                self.sizes += self._factory_sizes(node)

    def _add(self, subject: ast.expr, clue: Clue) -> None:
        self.clues[key_of(self._module, subject)].append(clue)

    def _tried(self, node: ast.AST) -> bool:
        return any(isinstance(outer, ast.Try) for outer in self._module.ancestors(node))

    def _is_aside(self, node: ast.AST, at: ast.stmt) -> bool:
        """Whether code is allowed to fail, or is on a way out that never leads to `at`."""
        around = set(self._module.ancestors(at))
        for outer in self._module.ancestors(node):
            if isinstance(outer, ast.If) and outer not in around and node is not outer.test:
                block = outer.body if node in outer.body else outer.orelse
                if isinstance(block[-1], _JUMPS):
                    return True
            if isinstance(outer, ast.Try):
                return True
            node = outer
        return False

    def _certain(self, at: ast.stmt) -> Iterator[tuple[ast.AST, bool | None]]:
        """Code that runs without error whenever `at` does, and the outcome of each such test."""
        module = self._module
        frame, block = module.scope(at).frame.node, module.block(at)
        yield from ((part, None) for part in _header(at))
        for later in [] if self._tried(at) else block[block.index(at) + 1 :]:
            yield from ((part, None) for part in _header(later))
            if any(isinstance(node, _JUMPS) for node in ast.walk(later)):
                break
        inner: ast.AST = at
        for outer in module.ancestors(at):
            block = module.block(inner) if isinstance(inner, ast.stmt) else []
            for earlier in block[: block.index(inner)] if block else ():  # type: ignore[arg-type]
                if isinstance(earlier, ast.Assert):
                    yield earlier.test, True
                elif isinstance(earlier, ast.If) and isinstance(earlier.body[-1], _JUMPS):
                    yield earlier.test, False
                else:
                    yield from ((part, None) for part in _header(earlier))
            if outer is frame:
                return
            holds = inner in outer.body if isinstance(outer, ast.If) else None
            yield from ((part, holds) for part in _header(outer))
            inner = outer

    def _condition(self, test: ast.AST, holds: bool) -> None:
        match test:
            case ast.UnaryOp(op=ast.Not()):
                self._condition(test.operand, not holds)
            case ast.BoolOp() if isinstance(test.op, ast.And) == holds:
                for part in test.values:
                    self._condition(part, holds)
            case ast.Call(args=[subject, *types]) if holds:
                name = self._module.qualified(test.func)
                if name == "torch.is_tensor":
                    self._add(subject, Clue(Kind.TENSOR))
                elif name == "builtins.isinstance" and types:
                    self._add(subject, Clue(annotated_kind(self._module, types[0])))
            case ast.Compare(ops=[op], comparators=[right]):
                self._comparison(test.left, type(op) if holds else _OPPOSITE.get(type(op)), right)
                if isinstance(op, ast.IsNot if holds else ast.Is) and _constant(right) is None:
                    self._add(test.left, Clue(Kind.ANY & ~Kind.NONE))

    def _comparison(self, left: ast.expr, op: type | None, right: ast.expr) -> None:
        if op in (ast.Gt, ast.GtE):
            self.orderings.append((left, right, int(op is ast.Gt)))
        elif op in (ast.Lt, ast.LtE):
            self.orderings.append((right, left, int(op is ast.Lt)))
        elif op is ast.Eq and type(rank := _constant(right)) is int:
            match left:
                case ast.Call(func=ast.Attribute(value=subject, attr="dim" | "ndimension")):
                    self._add(subject, Clue(rank=rank))
                case ast.Attribute(value=subject, attr="ndim"):
                    self._add(subject, Clue(rank=rank))
                case ast.Call(func=ast.Name(id="len"), args=[shape]) if owner := _shape_owner(
                    shape
                ):
                    self._add(owner, Clue(rank=rank))

    def _uses(self, node: ast.AST) -> Iterator[tuple[ast.expr, Clue]]:
        match node:
            case ast.Attribute(attr="shape" | "ndim"):
                yield node.value, Clue(Kind.SHAPED)
            case ast.Assign(targets=[ast.Tuple(elts=names)]) if owner := _shape_owner(node.value):
                starred = any(isinstance(name, ast.Starred) for name in names)
                yield owner, Clue(least_rank=len(names) - 1) if starred else Clue(rank=len(names))
            case ast.Subscript() if owner := _shape_owner(node.value):
                yield owner, Clue(least_rank=_rank_for(node.slice))
            case ast.Subscript(slice=ast.Tuple(elts=indices)):
                if any(isinstance(index, ast.Slice) for index in indices):
                    used = [
                        i for i in indices if isinstance(i, ast.Slice) or type(_constant(i)) is int
                    ]
                    yield node.value, Clue(Kind.SHAPED, least_rank=len(used))
            case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Pow()):
                yield (
                    node.right,
                    Clue(Kind.NUMBER | Kind.SHAPED) if _is_number(node.left) else Clue(),
                )
            case ast.Call():
                yield from self._call(node)

    def _call(self, call: ast.Call) -> Iterator[tuple[ast.expr, Clue]]:
        dotted = self._module.qualified(call.func)
        arguments = list(call.args)
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        match keywords.get("dtype"):
            case ast.Attribute(value=source, attr="dtype") if (dotted or "").startswith("torch."):
                yield source, Clue(Kind.TENSOR)  # torch takes no dtype of numpy's.
        if dotted == "builtins.range":
            yield from ((argument, Clue(Kind.INT)) for argument in arguments)
        name = families.operator_name(dotted) if dotted else None
        if dotted is None and isinstance(call.func, ast.Attribute):
            name, receiver = call.func.attr, call.func.value
            if len(arguments) == 1:
                yield arguments[0], Clue(Kind.TENSOR, layer=call.func)
            takes_sizes = len(arguments) > 1 or (arguments and _constant(arguments[0]) == -1)
            by_arguments = (name == "view" and takes_sizes) or (
                name in families.REDUCTIONS and keywords.keys() & {"dim", "keepdim"}
            )
            if by_arguments or name in torch_api.TENSOR_ONLY_METHODS - _MODULE_METHODS:
                yield receiver, Clue(Kind.TENSOR)
                arguments.insert(0, receiver)
            elif name not in torch_api.NEW_FACTORIES:
                return
        elif name in _TAKE_A_TENSOR and arguments:
            yield arguments[0], Clue(Kind.TENSOR)
        if name == "size" and len(arguments) == 2:
            yield arguments[0], Clue(least_rank=_rank_for(arguments[1]))
        elif name == "permute" and len(arguments) > 2 and not _has_star(arguments):
            yield arguments[0], Clue(rank=len(arguments) - 1)
        elif name in families.PRODUCTS:
            ranks = families.PRODUCTS[name] or (None, None)
            yield from ((a, Clue(Kind.TENSOR, r)) for a, r in zip(arguments, ranks, strict=False))
        sizes = self._factory_sizes(call)
        if len(sizes) > 1:  # A lone one may be a whole shape.
            yield from ((size, Clue(Kind.INT)) for size in sizes)

    def _factory_sizes(self, call: ast.Call) -> list[ast.expr]:
        name = (self._module.qualified(call.func) or "").removeprefix("torch.")
        if isinstance(call.func, ast.Attribute) and call.func.attr.startswith("new_"):
            name = call.func.attr.removeprefix("new_")
        if name not in torch_api.SIZED_FACTORIES | {"rand", "randn", "eye"} or not call.args:
            return []
        first = call.args[0]
        sizes = call.args[:1] if name == "full" else call.args
        sizes = first.elts if isinstance(first, ast.Tuple | ast.List) else sizes
        return [size for size in sizes if not isinstance(size, ast.Starred)]


def unconditional(root: ast.AST) -> Iterator[ast.AST]:
    """The parts of an expression or simple statement that are evaluated whenever it is."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.IfExp):
            stack.append(node.test)
        elif isinstance(node, ast.BoolOp):
            stack.append(node.values[0])
        elif isinstance(node, Comprehension):
            stack.append(node.generators[0].iter)
        elif not isinstance(node, ast.Lambda):
            stack += ast.iter_child_nodes(node)


def _header(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.If | ast.While):
        return [node.test]
    if isinstance(node, ast.For):
        return [node.iter]
    simple = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return
    return [node] if isinstance(node, simple) else []


def _shape_owner(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Attribute(attr="shape"):
            return node.value
        case ast.Call(func=ast.Attribute(value=owner, attr="size"), args=[], keywords=[]):
            return owner
    return None


def _constant(node: ast.expr) -> object:
    match node:
        case ast.Constant():
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
    return node


def _is_number(node: ast.expr) -> bool:
    return isinstance(_constant(node), int | float)


def _rank_for(dim: ast.expr) -> int:
    number = _constant(dim)
    return max(number + 1, -number) if isinstance(number, int) else 0


def _has_star(arguments: list[ast.expr]) -> bool:
    return any(isinstance(argument, ast.Starred) for argument in arguments)


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
