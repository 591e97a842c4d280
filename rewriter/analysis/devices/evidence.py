"""What annotations and uses show of a value that the data flow alone does not know."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rewriter.analysis.devices import operators
from rewriter.analysis.devices.control import accompanies, position, still_holds
from rewriter.analysis.devices.operators import operator_name
from rewriter.analysis.devices.signatures import INPUT_NAMES, annotated
from rewriter.analysis.devices.values import NUMPY, Kind, Value
from rewriter.analysis.flow import Version, definitions
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode
from rewriter.analysis.torch_api import TENSOR_ONLY_METHODS

_TYPE_TESTS = ("isinstance", "is_tensor", "hasattr", "type", "callable")
_FIELDS = operators.PLAIN_ATTRIBUTES | operators.TENSOR_ATTRIBUTES | {"device", "grad_fn"}
_SCALAR_USES = (operators.ELEMENTWISE - operators.NEED_DIMS) | {"dtype", "item", "to"}
_TWO_TENSORS = r"embedding|loss|entropy|cdist|outer|imum|similarity"
_TENSOR_METHODS = TENSOR_ONLY_METHODS | operators.TELLING_METHODS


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


@dataclass(frozen=True)
class _Uses:
    """All reads of one reference in a function, by what they show."""

    shown: dict[ast.expr, Kind] = field(default_factory=dict)  # The kind that each needs.
    operands: list[ast.expr] = field(default_factory=list)
    tests: list[ast.expr] = field(default_factory=list)  # For None, or for a type.
    varies: bool = False  # The code tests its type, so it has more than one.
    has_other_fields: bool = False


class Evidence:
    """How one function uses each of its references."""

    def __init__(
        self,
        module: Module,
        function: FunctionNode | ast.Module,
        passed_as: Callable[[ast.Call, ast.expr], Kind],
    ) -> None:
        self._module, self._function, self._passed_as = module, function, passed_as
        self._reads: dict[str, list[ast.expr]] = defaultdict(list)
        self._uses: dict[str, _Uses] = {}
        for node in ast.walk(function) if isinstance(function, FunctionNode) else ():
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and root_of(node):
                self._reads[_spelling(node)].append(node)

    def refine(self, node: ast.expr, value: Value, at: ast.AST | None = None) -> Value:
        """The value of a reference, given what its uses show of it there or at another place."""
        root, is_open = root_of(node), value.is_tensor or value.kind is Kind.UNKNOWN
        if root is None or not is_open or (value.kind is Kind.TENSOR and value.sure):
            return value
        uses = self._uses_of(_spelling(node))
        if value.kind is Kind.UNKNOWN and uses.has_other_fields:
            return value  # A configuration can have a `dtype`, and a batch a `to`.
        version, at = self._version(root, at), at or node
        sources, shown = set(definitions(version)), uses.shown
        if not uses.varies and self._is_tensor_or_none(uses, version):
            shown = dict.fromkeys(uses.operands, Kind.ARRAY) | shown
        kinds, sure = {value.kind}, value.is_tensor and value.sure
        for read, kind in shown.items():
            if sure and kind in kinds:
                continue
            seen = self._module.version(root_of(read) or root)
            # A test in between may replace the value, and TorchScript narrows it only after one.
            early = any(position(at) < position(test) < position(read) for test in uses.tests)
            certain = (
                not early and still_holds(version, seen) and accompanies(self._module, read, at)
            )
            if certain or (not uses.varies and sources <= set(definitions(seen))):
                kinds.add(kind)
                sure = sure or certain
        if Kind.NUMPY in kinds and Kind.TENSOR not in kinds:
            return NUMPY
        if max(kinds) < Kind.ARRAY:
            return value
        return replace(value, kind=max(kinds), sure=sure, presumed=value.presumed and not shown)

    def shows_dims(self, node: ast.expr, value: Value) -> bool:
        """Whether a tensor is named or used in some way that a lone number would not be."""
        if value.rank is not None or value.classes:
            return value.rank != 0
        spelling = _spelling(node)
        return bool(re.fullmatch(INPUT_NAMES, spelling)) or any(
            map(self._needs_dims, self._reads[spelling])
        )

    def is_tested(self, node: ast.expr) -> bool:
        """Whether the function asks if a reference is None, or of some type."""
        return bool(self._uses_of(_spelling(node)).tests)

    def reads_device(self, node: ast.expr) -> bool:
        users = map(self._module.parent, self._reads[_spelling(node)])
        return any(getattr(user, "attr", "") == "device" for user in users)

    def is_rebound(self, node: ast.expr, at: ast.expr) -> bool:
        """Whether the function assigns to this attribute or item, other than after both places."""
        last = max(self._module.statement(node).lineno, at.lineno)
        stores = (
            r
            for r in self._reads[_spelling(node)]
            if not isinstance(getattr(r, "ctx", None), ast.Load)
        )
        return any(store.lineno < last for store in stores)

    def of_parameter(self, parameter: ast.arg) -> Kind:
        """The kind that an argument must have, if the function is to return."""
        value = annotated(parameter.annotation, Value(Kind.UNKNOWN))
        for read in self._reads[parameter.arg]:
            if isinstance(read, ast.Name) and self._module.function(read) is self._function:
                value = self.refine(read, value, self._function.body[0])
                break
        return value.kind if value.is_tensor and value.sure else Kind.UNKNOWN

    def _uses_of(self, spelling: str) -> _Uses:
        if spelling not in self._uses:
            self._uses[spelling] = _Uses()  # A recursive function shows nothing of itself.
            reads, parent = self._reads[spelling], self._module.parent
            kinds = {read: self._kind_needed(read) for read in reads}
            tests = list(filter(self._is_tested, reads))
            self._uses[spelling] = _Uses(
                shown={read: kind for read, kind in kinds.items() if kind is not Kind.UNKNOWN},
                operands=[read for read in reads if isinstance(parent(read), ast.BinOp)],
                tests=tests,
                varies=any(not isinstance(parent(test), ast.Compare) for test in tests),
                has_other_fields=any(map(self._has_other_field, reads)),
            )
        return self._uses[spelling]

    def _is_tensor_or_none(self, uses: _Uses, version: Version) -> bool:
        """Whether a name is somewhere used as a tensor, and is otherwise bound only by calls.

        An operand of arithmetic is not None, so such a name then holds a tensor.
        """
        names = (read for read, kind in uses.shown.items() if kind >= Kind.ARRAY)
        shown = {self._module.version(read) for read in names if isinstance(read, ast.Name)}
        sources = definitions(version)
        others = [source for source in sources if source not in shown]
        is_computed = all(source and isinstance(source.assigned, ast.Call) for source in others)
        return version is not None and len(others) < len(sources) and is_computed

    def _version(self, name: ast.Name, at: ast.AST | None) -> Version:
        scope = self._module.scope(name)
        if at and scope.owner(name.id) is scope.frame:
            return self._module.flow(name).version(name.id, at)
        return self._module.version(name)

    def _needs_dims(self, read: ast.expr) -> bool:
        match user := self._module.parent(read):
            case ast.Subscript():
                return user.value is read
            case ast.Attribute():
                return user.attr not in _SCALAR_USES
            case ast.BinOp():
                return isinstance(user.op, ast.MatMult)
        return isinstance(user, ast.Call | ast.List | ast.Tuple)

    def _has_other_field(self, read: ast.expr) -> bool:
        user = self._module.parent(read)
        return (
            isinstance(user, ast.Attribute) and user.attr not in _FIELDS and not self._call_of(user)
        )

    def _call_of(self, node: ast.expr) -> ast.Call | None:
        parent = self._module.parent(node)
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    def _is_tested(self, read: ast.expr) -> bool:
        match self._module.parent(read):
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) as call:
                return name in _TYPE_TESTS and read in call.args
        return False

    def _kind_needed(self, node: ast.expr) -> Kind:
        """The kind that an expression must have for the code around it to work."""
        module = self._module
        match parent := module.parent(node):
            case ast.Attribute(attr=name):
                called = self._call_of(parent)
                if (called and _needs_tensor(called, name)) or name in ("is_cuda", "requires_grad"):
                    return Kind.TENSOR
                if name == "astype":
                    return Kind.NUMPY
                if name in operators.ARRAY_ATTRIBUTES:  # An array's methods give arrays.
                    return max(self._kind_needed(called) if called else Kind.ARRAY, Kind.ARRAY)
            case ast.Subscript(slice=ast.Tuple(elts=parts)) if parent.value is node:
                if any(isinstance(part, ast.Slice | ast.Constant) for part in parts):
                    return max(self._kind_needed(parent), Kind.ARRAY)
            case ast.Subscript(slice=ast.Slice()) if parent.value is node:
                return self._kind_needed(parent)  # A slice of a list is a list.
            case ast.BinOp(op=ast.MatMult()):
                return Kind.ARRAY
            case ast.BinOp(left=ast.Constant()) | ast.BinOp(right=ast.Constant()):
                return self._kind_needed(parent)
            case ast.List() | ast.Tuple() if isinstance(call := module.parent(parent), ast.Call):
                if operator_name(module.qualified(call.func)) in operators.JOINS:
                    return Kind.TENSOR
            case ast.keyword() if isinstance(call := module.parent(parent), ast.Call):
                return self._passed_as(call, node)
            case ast.Call() if node is not parent.func:
                return self._as_argument(parent, node)
        return Kind.UNKNOWN

    def _as_argument(self, call: ast.Call, node: ast.expr) -> Kind:
        dotted, number = self._module.qualified(call.func) or "", call.args.index(node)
        if dotted == "torch.from_numpy":
            return Kind.NUMPY
        name = operator_name(dotted)
        method = "" if dotted else getattr(call.func, "attr", "").removesuffix("_")
        if number + bool(method) in operators.TENSOR_POSITIONS.get(name or method, ()):
            return Kind.TENSOR
        if name is None:
            return self._passed_as(call, node)
        if name == "einsum":
            is_tensor = dotted == "torch.einsum" and number > 0 and len(call.args) > 2
        elif number == 0:
            is_tensor = name not in operators.TAKE_NUMBERS and name not in operators.TAKE_LISTS
        else:
            is_tensor = number == 1 and (
                name in operators.ONE_DTYPE or bool(re.search(_TWO_TENSORS, name))
            )
        # einops also takes numpy arrays.
        return (
            Kind.UNKNOWN
            if not is_tensor
            else Kind.ARRAY
            if dotted.startswith("einops.")
            else Kind.TENSOR
        )


def _needs_tensor(call: ast.Call, method: str) -> bool:
    """Whether a method is one that arrays lack, or is called in a way that they reject."""
    if method not in operators.ARRAY_ATTRIBUTES or method in _TENSOR_METHODS:
        return method in _TENSOR_METHODS
    takes_sizes = method == "view" and (len(call.args) > 1 or "-1" in map(ast.unparse, call.args))
    return takes_sizes or any(keyword.arg in ("dim", "keepdim") for keyword in call.keywords)


def _spelling(node: ast.expr) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{_spelling(node.value)}.{node.attr}"
    assert isinstance(node, ast.Subscript)
    return f"{_spelling(node.value)}[{ast.unparse(node.slice)}]"
