"""Evaluates expressions to nodes, references, and tuples of those."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from rewriter.analysis.classes import owner_of_self
from rewriter.analysis.facts import arithmetic, builtin, operators
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Axis, Style, Test, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.site import Site
from rewriter.vectorize.trace import calls, lists, normalize
from rewriter.vectorize.trace.recorder import Recorder
from rewriter.vectorize.trace.references import Reference, References

_TENSOR_ATTRIBUTES = {"T", "data", "device", "dtype", "indices", "mT", "ndim", "shape", "values"}


@dataclass(frozen=True)
class Unusable:
    """Stands for a variable whose value cannot be had for all trips at once."""

    reason: str


class Evaluator:
    def __init__(self, site: Site) -> None:
        self.site, self.module = site, site.module
        self.record = Recorder(site)
        self.references = References(self.record)
        self.variables: dict[str, Any] = {}
        self.class_rows: dict[tuple[fx.Node, Axis], fx.Node] = {}
        self.receiver = "self"  # What `self` is called at the loop, within a helper.
        self.helpers: list[ast.FunctionDef] = []  # Those being traced, innermost last.

    def run_helper(self, function: ast.FunctionDef, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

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
            case ast.Constant(value=value):
                spelling = None if isinstance(value, str) else self.module.source.segment(syntax)
                return (
                    value
                    if value is None or value is ...
                    else record.literal(value, spelling or _quoted(value))
                )
            case ast.Name(id=name):
                if isinstance(
                    found := self.variables.get(name, Unusable("is not known")), Unusable
                ):
                    raise record.refuse(f"`{name}` {found.reason}")
                if isinstance(found, lists.Total):
                    raise record.refuse(f"`{name}` needs its value from the previous trip")
                return found
            case ast.Tuple(elts=parts):
                return tuple(map(self.value, parts))
            case ast.List(elts=parts):
                return list(map(self.value, parts)) if parts else lists.Filled(len(record.loops))
            case ast.Attribute():
                return self.attribute(self.value(syntax.value), syntax.attr)
            case ast.Subscript():
                return self.references.subscript(
                    self.value(syntax.value), self.indices(syntax.slice)
                )
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return record.literal(-number, f"-{self.module.source.segment(syntax.operand)}")
            case ast.UnaryOp(op=ast.Not()):
                return self.condition(syntax)
            case ast.UnaryOp():
                return self._operator(syntax.op, syntax.operand)
            case ast.BinOp():
                return self._operator(syntax.op, syntax.left, syntax.right)
            case ast.Compare(ops=[op], comparators=[right]):
                return self._operator(op, syntax.left, right)
            case ast.Compare():
                return self.condition(syntax)
            case ast.IfExp():
                test = self.condition(syntax.test)
                first = self._under(Test(test), syntax.body)
                return self.select(test, first, self._under(Test(test, False), syntax.orelse))
            case ast.ListComp() | ast.GeneratorExp():
                return self._comprehension(syntax.elt, syntax.generators)
            case ast.Call():
                return calls.call(self, syntax)
        raise record.refuse(f"{quote(syntax)} is not tensor arithmetic")

    def _imported(self, syntax: ast.expr, dotted: str) -> fx.Node:
        fact = builtin.imported_value(dotted)
        if fact is None:
            raise self.record.refuse(f"it is not known what {quote(syntax)} is")
        self.site.note_import(ast.unparse(syntax), dotted)
        return self.record.text(ast.unparse(syntax), fact, "literal")

    def _require_plain_attributes(self, operand: ast.expr) -> None:
        for node in ast.walk(operand):
            owner = (
                owner_of_self(self.module, node.value) if isinstance(node, ast.Attribute) else None
            )
            getter = owner.find_method(node.attr) if owner else None  # type: ignore[attr-defined]
            if getter and any(
                isinstance(part, ast.Call) for line in getter.node.body for part in ast.walk(line)
            ):
                raise self.record.refuse(f"{quote(node)} runs code each time that it is read")

    def at_loop(self, syntax: ast.expr) -> str:
        """How code at the loop would spell an operand that a child's method reads from `self`."""
        text = ast.unparse(syntax)
        return (
            self.receiver + text.removeprefix("self") if text.partition(".")[0] == "self" else text
        )

    def is_operand(self, syntax: ast.expr) -> bool:
        """Whether an expression just names something from outside the loop."""
        match syntax:
            case ast.Name(id=name):
                return name not in self.variables and self._means_the_same(syntax)
            case ast.Attribute(value=base, attr=name):
                return name not in _TENSOR_ATTRIBUTES - {"device"} and self._is_container(
                    base, name
                )
            case ast.Subscript(value=base, slice=index):
                fixed = isinstance(index, ast.Constant) or self.is_operand(index)
                return fixed and self._is_container(base, "")
        return False

    def _is_container(self, syntax: ast.expr, attribute: str) -> bool:
        if not self.is_operand(syntax):
            return False
        found = self.site.operands.get(self.at_loop(syntax))
        kind = found.kind if found else self.site.facts.of(syntax).kind
        return kind not in Kind.SHAPED or (bool(attribute) and attribute != "device")

    def _means_the_same(self, name: ast.Name) -> bool:
        """In a helper, whether a free name is the variable that it would be at the loop."""
        if not self.helpers or name.id == "self":
            return True
        here = self.module.scope(self.site.statement)
        return self.module.scope(name).owner(name.id) is here.owner(name.id)

    def indices(self, syntax: ast.expr) -> tuple[Any, ...]:
        def index(part: ast.expr) -> Any:
            if not isinstance(part, ast.Slice):
                found = self.resolved(part)
                if isinstance(found, tuple):
                    raise Refusal(f"{quote(part)} holds several indices", part)
                return found
            return slice(
                *(self.resolved(p) if p else None for p in (part.lower, part.upper, part.step))
            )

        return tuple(map(index, syntax.elts if isinstance(syntax, ast.Tuple) else [syntax]))

    def _operator(self, op: ast.AST, *operands: ast.expr) -> fx.Node:
        if type(op) not in arithmetic.OPERATORS:
            raise self.record.refuse(f"{quote(self.record.syntax)} is not tensor arithmetic")
        return self.record.operator(
            arithmetic.OPERATORS[type(op)][0], *map(self.resolved, operands)
        )

    def attribute(self, value: Any, name: str) -> Any:
        record = self.record
        if name in ("device", "dtype") and isinstance(value, Reference):
            value = value.base
        base = self.references.resolve(value)
        if not isinstance(base, fx.Node) or name not in _TENSOR_ATTRIBUTES:
            raise record.refuse(f"it is not known what {quote(record.syntax)} is")
        if name in ("values", "indices") and record.fact(base).items:
            pair = record.fact(base).items or ()
            return record.add("getitem", Style.ATTRIBUTE, name, pair[name == "indices"], [base])
        if name not in ("shape", "ndim") or not record.fact(base).within(Kind.SHAPED):
            record.require_tensor(base)
        fact = operators.attribute(record.fact(base), name, record.symbols)
        if fact is None:
            raise record.refuse(f"it is not known what {quote(record.syntax)} is")
        target = {"data": "detach", "shape": "size", "ndim": "dim"}.get(name, name)
        return self.settled(record.add(target, Style.ATTRIBUTE, name, fact, [base]))

    def settled(self, query: fx.Node) -> Any:
        """A size of one trip's value is the same on every trip, so say it without that value."""
        record, fact = self.record, info(query).fact
        parts = fact.items if fact.items is not None else [fact]
        if not info(query).axes or not all(part.kind == Kind.INT for part in parts):
            return query
        sizes = [size for part in parts if (size := record.spell_size(part.value))]
        if len(sizes) < len(parts):
            return query
        return (
            tuple(map(record.integer, sizes))
            if fact.items is not None
            else record.integer(sizes[0])
        )

    def _under(self, test: Test, syntax: ast.expr) -> fx.Node:
        self.record.path += (test,)
        found = self.node(syntax)
        self.record.path = self.record.path[:-1]
        return found

    def condition(self, syntax: ast.expr) -> fx.Node:
        """The truth of an expression, as a Python bool."""
        record, truth = self.record, Fact(Kind.BOOL)
        if self.receiver == "self" and self._is_setting(syntax):
            return record.text(*self.site.setting(syntax), "setting")
        match syntax:
            case ast.UnaryOp(op=ast.Not()):
                return record.add(
                    "python.not", Style.OPERATOR, "not", truth, [self.condition(syntax.operand)]
                )
            case ast.BoolOp(values=parts):
                return self._chain("and" if isinstance(syntax.op, ast.And) else "or", parts)
            case ast.Compare(ops=[_, _, *_]):
                sides = [syntax.left, *syntax.comparators]
                links = zip(sides, syntax.ops, sides[1:], strict=False)
                pairs = [ast.copy_location(ast.Compare(a, [op], [b]), syntax) for a, op, b in links]
                return self._chain("and", list(pairs))
        return self.truth(self.node(syntax))

    def truth(self, value: fx.Node) -> fx.Node:
        record, truth = self.record, Fact(Kind.BOOL)
        record.require_number_or_tensor(value)
        if record.fact(value).kind == Kind.BOOL:
            return value
        return record.add(
            "python.bool", Style.FUNCTION, self.site.spell("builtins.bool"), truth, [value]
        )

    def _is_setting(self, syntax: ast.expr) -> bool:
        """Whether a test only looks at options, such as `mode == "sum"` or `bias is None`."""
        match syntax:
            case ast.Compare(ops=[_], comparators=[right]):
                sides = [syntax.left, right]
                options = [
                    s
                    for s in sides
                    if isinstance(s, ast.Constant) and not builtin.is_number_literal(s)
                ]
                return bool(options) and all(
                    side in options or self.is_operand(side) for side in sides
                )
        return (
            self.is_operand(syntax)
            and self.site.facts.of(syntax).kind not in Kind.SHAPED | Kind.NUMBER
        )

    def _chain(self, word: str, parts: list[ast.expr]) -> fx.Node:
        record, path = self.record, self.record.path
        result = self.condition(parts[0])
        for part in parts[1:]:
            record.path = (*path, Test(result, word == "and"))
            later = self.condition(part)
            record.path = path
            result = record.add(
                f"python.{word}", Style.OPERATOR, word, Fact(Kind.BOOL), [result, later]
            )
        return result

    def select(self, test: fx.Node, first: Any, second: Any) -> fx.Node:
        record = self.record
        sides = self.references.resolve([first, second])
        if not all(isinstance(side, fx.Node) for side in sides):
            raise record.refuse("a condition picks between values that are not tensors or numbers")
        for side in sides:
            record.require_number_or_tensor(side)
        facts = [record.fact(side) for side in sides]
        tensors = [fact for fact in facts if fact.is_tensor]
        fact = record.symbols.join(tensors or facts, object())
        if len(tensors) == 1:
            fact = replace(fact, dtype=record.symbols.new("d"))
        return record.add(
            g.SELECT, Style.OPERATOR, "if", replace(fact, fresh=False), [test, *sides]
        )

    def _comprehension(
        self, element: ast.expr, generators: list[ast.comprehension]
    ) -> lists.Filled:
        record, outer = self.record, dict(self.variables)
        around = record.loops, record.path
        for generator in generators:
            trips = normalize.trips_of(self, generator.iter)
            self.bind(generator.target, normalize.enter(self, trips, first_name(generator.target)))
            for test in generator.ifs:
                record.path += (Test(self.condition(test)),)
        depth, value = len(around[0]), self.resolved(element)
        filled = lists.Filled(depth, value, record.loops[depth:], record.path[len(around[1]) :])
        record.loops, record.path = around
        self.variables = outer
        return filled

    def bind(self, target: ast.expr, value: Any) -> None:
        """Bind the names of an assignment's or a loop's target."""
        if isinstance(target, ast.Name):
            if isinstance(value, Reference):
                value = replace(value, name=value.name or target.id)
            elif isinstance(value, fx.Node) and value.op != "placeholder" and not self.helpers:
                if g.operation(value) in (g.COUNTER, g.LOAD):
                    info(value).hint = info(value).hint or target.id
                else:
                    info(value).name = info(value).name or target.id
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, tuple | list) and len(value) != len(target.elts):
                raise Refusal(f"{quote(target)} does not match what it unpacks", target)
            if isinstance(value, fx.Node) and not self.record.fact(value).within(
                Kind.TENSOR | Kind.LIST
            ):
                self.record.require_tensor(value)
            if isinstance(value, Reference):
                self.record.symbols.learn_rank(
                    self.references.item_fact(value).shape, 1, exact=False
                )
            for position, part in enumerate(target.elts):
                self.bind(part, self.references.subscript(value, (self.record.literal(position),)))
        else:
            raise Refusal(f"it assigns to {quote(target)} as part of a tuple", target)


def first_name(target: ast.expr) -> str:
    return next((node.id for node in ast.walk(target) if isinstance(node, ast.Name)), "i")


def _quoted(value: object) -> str:
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and not {'"', "'"} & set(value) else text
