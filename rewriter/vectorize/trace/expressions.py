"""Evaluates expressions to nodes, references, and tuples of those."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from rewriter.analysis.classes import owner_of_self
from rewriter.analysis.facts import arithmetic, builtin, operators
from rewriter.analysis.facts.fact import Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Axis, Path, Style, Test, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace import calls, carried, conditions, lists, normalize
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.references import Reference, References

_TENSOR_ATTRIBUTES = {"T", "data", "device", "dtype", "indices", "mT", "ndim", "shape", "values"}
# The operators that do the same as an attribute.
_OPERATOR_NAMES = {"data": "detach", "shape": "size", "ndim": "dim"}


@dataclass(frozen=True)
class Unusable:
    """Stands for a variable whose value cannot be had for all trips at once."""

    reason: str


CARRIED = Unusable("needs its value from the previous trip")


class Evaluator(ABC):
    def __init__(self, site: Site) -> None:
        self.site, self.module = site, site.module
        self.record = Recorder(site)
        self.references = References(self.record)
        self.variables: dict[str, Any] = {}
        self.class_rows: dict[tuple[fx.Node, Axis, Path], fx.Node] = {}
        self.receiver = "self"  # What `self` is called at the loop, within a helper.
        self.helpers: list[ast.FunctionDef] = []  # Those being traced, innermost last.

    @abstractmethod
    def run_helper(self, function: ast.FunctionDef, arguments: dict[str, Any]) -> Any:
        """Trace the statements of a function, and give what it returns."""

    def node(self, syntax: ast.expr) -> fx.Node:
        """The value of an expression that has to be a tensor or a number."""
        found = self.resolved(syntax)
        if not isinstance(found, fx.Node):
            raise Refusal(f"{quote(syntax)} is not a tensor or a number", syntax)
        return found

    def resolved(self, syntax: ast.expr) -> Any:
        return self.references.resolve(self.value(syntax))

    def value(self, syntax: ast.expr) -> Any:
        outer, self.record.syntax = self.record.syntax, syntax
        found = self._value(syntax)
        self.record.syntax = outer
        return found

    def _value(self, syntax: ast.expr) -> Any:
        record = self.record
        if dotted := self.module.qualified(syntax):
            return self._imported(syntax, dotted)
        if self.is_operand(syntax):
            self._require_plain_attributes(syntax)
            return record.text(*self.site.operand(syntax, self.at_loop(syntax)))
        match syntax:
            case ast.Constant():
                return self._constant(syntax)
            case ast.Name():
                return self._variable(syntax.id)
            case ast.Tuple(elts=parts):
                return tuple(map(self.value, parts))
            case ast.List(elts=parts):
                return list(map(self.value, parts)) if parts else lists.Filled(len(record.loops))
            case ast.Attribute():
                return self.attribute(self.value(syntax.value), syntax.attr)
            case ast.Subscript():
                base = self.value(syntax.value)
                return self.references.subscript(base, self._indices(syntax.slice))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return record.literal(-number, f"-{self.module.source.segment(syntax.operand)}")
            case ast.UnaryOp(op=ast.Not()):
                return conditions.condition(self, syntax)
            case ast.UnaryOp():
                return self._operator(syntax.op, syntax.operand)
            case ast.BinOp():
                return self._operator(syntax.op, syntax.left, syntax.right)
            case ast.Compare(ops=[op], comparators=[right]):
                return self._operator(op, syntax.left, right)
            case ast.Compare():
                return conditions.condition(self, syntax)
            case ast.IfExp():
                test = conditions.condition(self, syntax.test)
                first = self._under(Test(test), syntax.body)
                second = self._under(Test(test, False), syntax.orelse)
                return conditions.select(record, test, [first, second])
            case ast.ListComp() | ast.GeneratorExp():
                return self._comprehension(syntax.elt, syntax.generators)
            case ast.Call():
                return calls.call(self, syntax)
        raise record.refuse(f"{quote(syntax)} is not tensor arithmetic")

    def _constant(self, syntax: ast.Constant) -> Any:
        value = syntax.value
        if value is None or value is ...:
            return value
        written = None if isinstance(value, str) else self.module.source.segment(syntax)
        return self.record.literal(value, written or _quoted(value))

    def _variable(self, name: str) -> Any:
        found = self.variables.get(name, Unusable("is not known"))
        if isinstance(found, lists.Total):
            found = CARRIED
        if isinstance(found, Unusable):
            raise self.record.refuse(f"`{name}` {found.reason}")
        return found

    def _imported(self, syntax: ast.expr, dotted: str) -> fx.Node:
        fact = builtin.imported_value(dotted)
        if fact is None:
            raise self._unknown()
        self.site.note_import(ast.unparse(syntax), dotted)
        return self.record.text(ast.unparse(syntax), fact, "literal")

    def _require_plain_attributes(self, operand: ast.expr) -> None:
        for node in ast.walk(operand):
            if isinstance(node, ast.Attribute) and self._runs_code(node):
                raise self.record.refuse(f"{quote(node)} runs code each time that it is read")

    def _runs_code(self, read: ast.Attribute) -> bool:
        """Whether an attribute is a property that calls something."""
        owner = owner_of_self(self.module, read.value)
        getter = owner.find_method(read.attr) if owner else None
        body = getter.node.body if getter else []
        return any(isinstance(node, ast.Call) for line in body for node in ast.walk(line))

    def at_loop(self, syntax: ast.expr) -> str:
        """How code at the loop would spell an operand that a child's method reads from `self`."""
        text = ast.unparse(syntax)
        if text.partition(".")[0] != "self":
            return text
        return self.receiver + text.removeprefix("self")

    def is_operand(self, syntax: ast.expr) -> bool:
        """Whether an expression just names something from outside the loop."""
        match syntax:
            case ast.Name(id=name):
                return name not in self.variables and self._means_the_same(syntax)
            case ast.Attribute(value=base, attr="device"):  # `self.device`, but not `x.device`.
                return self._is_container(base)
            case ast.Attribute(value=base, attr=name):
                return name not in _TENSOR_ATTRIBUTES and self.is_operand(base)
            case ast.Subscript(value=base, slice=index):
                fixed = isinstance(index, ast.Constant) or self.is_operand(index)
                return fixed and self._is_container(base)
        return False

    def _is_container(self, syntax: ast.expr) -> bool:
        """Whether an expression is an operand that is not known to be a tensor or an array."""
        if not self.is_operand(syntax):
            return False
        found = self.site.operands.get(self.at_loop(syntax))
        kind = found.kind if found else self.site.facts.of(syntax).kind
        return kind not in Kind.SHAPED

    def _means_the_same(self, name: ast.Name) -> bool:
        """In a helper, whether a free name is the variable that it would be at the loop."""
        if not self.helpers or name.id == "self":
            return True
        here = self.module.scope(self.site.statement)
        return self.module.scope(name).owner(name.id) is here.owner(name.id)

    def _indices(self, syntax: ast.expr) -> tuple[Any, ...]:
        return tuple(map(self._index, syntax.elts if isinstance(syntax, ast.Tuple) else [syntax]))

    def _index(self, syntax: ast.expr) -> Any:
        if isinstance(syntax, ast.Slice):
            parts = (syntax.lower, syntax.upper, syntax.step)
            return slice(*(self.resolved(part) if part else None for part in parts))
        found = self.resolved(syntax)
        if isinstance(found, tuple):
            raise Refusal(f"{quote(syntax)} holds several indices", syntax)
        return found

    def _operator(self, op: ast.AST, *operands: ast.expr) -> fx.Node:
        if type(op) not in arithmetic.OPERATORS:
            raise self.record.refuse_code("is not tensor arithmetic")
        name, _ = arithmetic.OPERATORS[type(op)]
        return self.record.operator(name, *map(self.resolved, operands))

    def attribute(self, value: Any, name: str) -> Any:
        record = self.record
        if name in ("device", "dtype") and isinstance(value, Reference):
            value = value.base  # The same for every item, so there is no need to load one.
        base = self.references.resolve(value)
        if not isinstance(base, fx.Node) or name not in _TENSOR_ATTRIBUTES:
            raise self._unknown()
        if name in ("values", "indices") and (pair := record.fact(base).items):
            fact = pair[0] if name == "values" else pair[1]
            return record.add("getitem", Style.ATTRIBUTE, name, fact, [base])
        array_will_do = name in ("shape", "ndim") and record.fact(base).within(Kind.SHAPED)
        if not array_will_do:
            record.require_tensor(base)
        found = operators.attribute(record.fact(base), name, record.symbols)
        if found is None:
            raise self._unknown()
        target = _OPERATOR_NAMES.get(name, name)
        return self.settled(record.add(target, Style.ATTRIBUTE, name, found, [base]))

    def _unknown(self) -> Refusal:
        return self.record.refuse(f"it is not known what {quote(self.record.syntax)} is")

    def settled(self, query: fx.Node) -> Any:
        """A size of one trip's value is the same on every trip, so say it without that value."""
        record, fact = self.record, info(query).fact
        parts = fact.items if fact.items is not None else [fact]
        if not info(query).axes or not all(part.kind == Kind.INT for part in parts):
            return query
        sizes = [size for part in parts if (size := record.spell_size(part.value))]
        if len(sizes) < len(parts):
            return query
        nodes = tuple(map(record.integer, sizes))
        return nodes[0] if fact.items is None else nodes

    def _under(self, test: Test, syntax: ast.expr) -> fx.Node:
        with self.record.nested(test):
            return self.node(syntax)

    def _comprehension(
        self, element: ast.expr, generators: list[ast.comprehension]
    ) -> lists.Filled:
        record, outer = self.record, dict(self.variables)
        depth, outer_tests = len(record.loops), len(record.path)
        with record.nested():
            for generator in generators:
                self.enter(normalize.levels(self, generator.target, generator.iter))
                for test in generator.ifs:
                    record.path += (Test(conditions.condition(self, test)),)
            value = self.resolved(element)
            filled = lists.Filled(depth, value, record.loops[depth:], record.path[outer_tests:])
        self.variables = outer
        return filled

    def enter(self, levels: list[normalize.Level]) -> None:
        """Open each level, and bind its variables. The first of them gives the axis its name."""
        for target, trips in levels:
            name = next((node.id for node in carried.names_in(target)), "i")
            self.bind(target, normalize.enter(self.record, trips, name))

    def bind(self, target: ast.expr, value: Any) -> None:
        """Bind the names of an assignment's or a loop's target."""
        if isinstance(target, ast.Name):
            self.variables[target.id] = self._named(value, target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target, value)
        else:
            raise Refusal(f"it assigns to {quote(target)} as part of a tuple", target)

    def _named(self, value: Any, name: str) -> Any:
        """The value, which remembers the user's first name for it."""
        if isinstance(value, Reference):
            return replace(value, name=value.name or name)
        if isinstance(value, fx.Node) and value.op != "placeholder" and not self.helpers:
            details = info(value)
            if g.operation(value) in (g.COUNTER, g.LOAD):  # These often need no variable.
                details.hint = details.hint or name
            else:
                details.name = details.name or name
        return value

    def _unpack(self, target: ast.Tuple | ast.List, value: Any) -> None:
        record = self.record
        if isinstance(value, tuple | list) and len(value) != len(target.elts):
            raise Refusal(f"{quote(target)} does not match what it unpacks", target)
        if isinstance(value, fx.Node) and not record.fact(value).within(Kind.TENSOR | Kind.LIST):
            record.require_tensor(value)
        if isinstance(value, Reference):
            record.symbols.learn_rank(self.references.item_fact(value).shape, 1, exact=False)
        for position, part in enumerate(target.elts):
            self.bind(part, self.references.subscript(value, (record.literal(position),)))


def _quoted(value: object) -> str:
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {'"', "'"} & set(value) else text
