"""What annotations and uses show of a value that the data flow alone does not know."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.signatures import annotated
from rewriter.analysis.devices.values import Kind, Value
from rewriter.analysis.flow import Merge, Version, definitions
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import Comprehension, FunctionNode
from rewriter.analysis.torch_api import LIKE_FACTORIES, TENSOR_ONLY_METHODS

_TYPE_TESTS = ("isinstance", "is_tensor", "hasattr", "type", "callable")
_TENSOR_METHODS = TENSOR_ONLY_METHODS | {"scatter_", "scatter_add_", "masked_fill_", "unsqueeze_"}


def root_of(node: ast.expr) -> ast.Name | None:
    """The name that a reference such as `x`, `batch["x"]` or `self.xs[0]` starts from."""
    while not isinstance(node, ast.Name):
        match node:
            case (
                ast.Attribute()
                | ast.Subscript(slice=ast.Name() | ast.Constant(value=int() | str()))
            ):
                node = node.value
            case ast.Subscript(slice=ast.UnaryOp(operand=ast.Constant())):
                node = node.value
            case _:
                return None
    return node


def operator_name(dotted: str | None) -> str | None:
    """The bare name of a function that computes on the device of its operands."""
    package, _, name = (dotted or "").rpartition(".")
    known = name in operators.ONE_TENSOR or name in operators.SEVERAL_TENSORS
    if package in ("torch", "torch.nn.utils.rnn"):
        return name if known or name in operators.COMPARISONS else None
    return name if f"{package}.".startswith(operators.OPERATOR_PACKAGES) else None


def accompanies(module: Module, use: ast.AST, at: ast.AST, loops_run: bool = False) -> bool:
    """Whether `use` runs whenever `at` does, in a call that returns."""
    around = {at, *module.ancestors(at)}
    child = use
    for parent in module.ancestors(use):
        if branch := _branch(parent, child):
            is_loop = isinstance(parent, ast.For | ast.While | Comprehension)
            if around.isdisjoint(branch) and not (loops_run and is_loop):
                return False
        if parent in around:
            break
        child = parent
    start, end = position(at), position(use)
    exits = (ast.Return,) if loops_run else (ast.Return, ast.Break, ast.Continue)
    return not any(
        start < position(leave) < end
        and leave is not module.statement(use)
        and module.function(leave) is module.function(use)
        for kind in (exits if start < end else ())
        for leave in module.nodes(kind)
    )


def _branch(parent: ast.AST, child: ast.AST) -> list[ast.AST]:
    """The parts of `parent` that run only together with `child`, if that may not run at all."""
    match parent:
        case ast.If() | ast.While() | ast.For() | ast.Try():
            blocks = [parent.body, parent.orelse, *([h] for h in getattr(parent, "handlers", []))]
            return next((list(block) for block in blocks if child in block), [])
        case ast.IfExp() if child is not parent.test:
            return [child]
        case ast.BoolOp() if child is not parent.values[0]:
            return [child]
        case ast.Assert() if child is parent.msg:
            return [child]
        case ast.match_case() | ast.Lambda() | ast.FunctionDef():
            return [parent]
    is_element = isinstance(parent, Comprehension) and not isinstance(child, ast.comprehension)
    return [child] if is_element else []


def still_holds(earlier: Version, later: Version) -> bool:
    """Whether a later read of a name sees an earlier value, if only in a loop's first round."""
    while later is not earlier and isinstance(later, Merge) and later.loops:
        later = later.inputs[0]
    return later is earlier


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


class Evidence:
    """How one function uses each of its references."""

    def __init__(
        self,
        module: Module,
        function: FunctionNode | ast.Module,
        passed_as: Callable[[ast.Call, ast.expr], Kind],
    ) -> None:
        self._module, self._function, self._passed_as = module, function, passed_as
        self._reads: dict[Hashable, list[ast.expr]] = defaultdict(list)
        self._shown: dict[ast.expr, Kind] = {}
        for node in ast.walk(function) if isinstance(function, FunctionNode) else ():
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and root_of(node):
                self._reads[_spelling(node)].append(node)

    def refine(self, node: ast.expr, value: Value, at: ast.AST | None = None) -> Value:
        """The value of a reference, given what its uses show of it at one place."""
        if value.kind is Kind.TENSOR and value.sure:
            return value
        if not (value.is_tensor or value.kind is Kind.UNKNOWN) or not (root := root_of(node)):
            return value
        reads = self._reads[_spelling(node)]
        is_local = (
            at is not None
            and self._module.scope(root).owner(root.id) is self._module.scope(root).frame
        )
        version = (
            self._module.flow(root).version(root.id, at)
            if at and is_local
            else self._module.version(root)
        )
        sources = set(definitions(version))
        tests = [read for read in reads if self._is_tested(read)]
        varies = any(not isinstance(self._module.parent(test), ast.Compare) for test in tests)
        kinds, sure = {value.kind}, value.is_tensor and value.sure
        for read in reads:
            if (shown := self._shown_by(read)) is Kind.UNKNOWN:
                continue
            seen = self._module.version(root_of(read) or root)
            if not sources <= set(definitions(seen)):
                continue
            # TorchScript knows that a value is not None only after the test.
            early = any(position(at or node) < position(test) < position(read) for test in tests)
            certain = (
                not early
                and still_holds(version, seen)
                and accompanies(self._module, read, at or node)
            )
            sure = sure or certain
            if certain or not varies:
                kinds.add(shown)
        if (
            value.kind is Kind.UNKNOWN
            and Kind.TENSOR not in kinds
            and any(map(self._has_other_fields, reads))
        ):
            return value  # A configuration can have a `dtype` or a `shape` too.
        if Kind.NUMPY in kinds and Kind.TENSOR not in kinds:
            return Value(Kind.NUMPY)
        return replace(value, kind=max(kinds), sure=sure) if max(kinds) >= Kind.ARRAY else value

    def shows_dims(self, node: ast.expr, value: Value) -> bool:
        """Whether a tensor is used in some way that a lone number would not be."""
        users = (
            self._module.parent(read)
            for read in self._reads[_spelling(node)]
            if getattr(self._module.parent(read), "slice", None) is not read
        )
        return bool(value.rank or value.classes) or any(
            isinstance(user, ast.Subscript | ast.Call | ast.List | ast.Tuple)
            or isinstance(getattr(user, "op", None), ast.MatMult)
            or getattr(user, "attr", "to")
            not in {*operators.ELEMENTWISE, "to", "dtype", "item"} - {"transpose", "t", "softmax"}
            for user in users
        )

    def is_rebound(self, node: ast.expr) -> bool:
        """Whether the function assigns to this attribute or item."""
        reads = self._reads[_spelling(node)]
        return any(not isinstance(getattr(read, "ctx", None), ast.Load) for read in reads)

    def of_parameter(self, parameter: ast.arg) -> Kind:
        """The kind that an argument must have, if the function is to return."""
        value = annotated(parameter.annotation, Value(Kind.UNKNOWN))
        for read in self._reads[parameter.arg]:
            if isinstance(read, ast.Name) and self._module.function(read) is self._function:
                value = self.refine(read, value, self._function.body[0])
                break
        return value.kind if value.is_tensor and value.sure else Kind.UNKNOWN

    def _has_other_fields(self, read: ast.expr) -> bool:
        field = self._module.parent(read)
        if (
            not isinstance(field, ast.Attribute)
            or getattr(self._module.parent(field), "func", None) is field
        ):
            return False
        return field.attr not in {
            "device",
            *operators.PLAIN_ATTRIBUTES,
            *operators.TENSOR_ATTRIBUTES,
        }

    def _is_tested(self, read: ast.expr) -> bool:
        match self._module.parent(read):
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) as call:
                return name in _TYPE_TESTS and read in call.args
        return False

    def _shown_by(self, read: ast.expr) -> Kind:
        if read not in self._shown:
            self._shown[read] = Kind.UNKNOWN  # A recursive function shows nothing of itself.
            self._shown[read] = self._kind_needed(read)
        return self._shown[read]

    def _kind_needed(self, node: ast.expr) -> Kind:
        """The kind that an expression must have for the code around it to work."""
        module = self._module
        match parent := module.parent(node):
            case ast.Attribute(attr=name):
                called = getattr(module.parent(parent), "func", None) is parent
                if (called and name in _TENSOR_METHODS) or name in ("is_cuda", "requires_grad"):
                    return Kind.TENSOR
                if name == "astype":
                    return Kind.NUMPY
                if name in operators.ARRAY_ATTRIBUTES:
                    result = self._kind_needed(module.parent(parent)) if called else Kind.ARRAY  # type: ignore[arg-type]
                    return Kind.TENSOR if result is Kind.TENSOR or name == "to" else Kind.ARRAY
            case ast.Subscript(slice=ast.Tuple(elts=parts)) if parent.value is node:
                if any(isinstance(part, ast.Slice | ast.Constant) for part in parts):
                    return max(self._kind_needed(parent), Kind.ARRAY)
            case ast.BinOp(op=ast.MatMult()):
                return Kind.ARRAY
            case ast.List() | ast.Tuple() if isinstance(call := module.parent(parent), ast.Call):
                if operator_name(module.qualified(call.func)) in operators.JOINS:
                    return Kind.TENSOR
            case ast.keyword() if isinstance(call := module.parent(parent), ast.Call):
                return self._passed_as(call, node)
            case ast.Call() if node is not parent.func:
                return self._as_argument(parent, node)
        return Kind.UNKNOWN

    def _as_argument(self, call: ast.Call, node: ast.expr) -> Kind:
        dotted = self._module.qualified(call.func)
        if dotted == "torch.from_numpy":
            return Kind.NUMPY
        name = operator_name(dotted)
        spelled = name or ("" if dotted else getattr(call.func, "attr", "").removesuffix("_"))
        if call.args.index(node) + (name is None) in operators.TENSOR_POSITIONS.get(spelled, ()):
            return Kind.TENSOR
        if name is None:
            return self._passed_as(call, node)
        if name in operators.JOINS or name in ("meshgrid", "block_diag", "multi_dot"):
            return Kind.UNKNOWN
        number = call.args.index(node)
        if name == "einsum":
            return Kind.TENSOR if number and len(call.args) > 2 else Kind.UNKNOWN
        if number == 0 and name not in operators.TAKE_NUMBERS:
            return (
                Kind.TENSOR
                if (dotted or "").startswith("torch.") or name in LIKE_FACTORIES
                else Kind.ARRAY
            )
        takes_two = name in operators.ONE_DTYPE or re.search(
            "loss|entropy|cdist|outer|imum|simil", name
        )
        return Kind.TENSOR if number == 1 and takes_two else Kind.UNKNOWN


def _spelling(node: ast.expr) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{_spelling(node.value)}.{node.attr}"
    assert isinstance(node, ast.Subscript)
    return f"{_spelling(node.value)}[{ast.unparse(node.slice)}]"
