"""Follows values through the statements and expressions of one call of a function."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.analysis.classes import method_of, owner_of_self
from rewriter.analysis.devices import indexing, invocations, opaque, operators
from rewriter.analysis.devices.evidence import root_of
from rewriter.analysis.devices.signatures import annotated, declared, is_autograd_function
from rewriter.analysis.devices.trace import Contact, Fate, Meeting, Operand, Trace
from rewriter.analysis.devices.values import (
    GPU,
    HOST,
    NUMBERS,
    NUMPY,
    PLAIN,
    REGISTERED,
    UNKNOWN,
    Home,
    Kind,
    Role,
    Site,
    Value,
    container,
    join,
)
from rewriter.analysis.flow import Definition
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import Comprehension, FunctionNode, parameters

if TYPE_CHECKING:
    from rewriter.analysis.devices.program import Program

# Functions that set up weights before the module is moved.
_BUILDERS = r"(?i)init|reset|build|setup|make|create|load"


class Frame:
    """One call of a function, or the top level of a file. `caller` is None for the outermost."""

    def __init__(
        self,
        program: Program,
        module: Module,
        function: FunctionNode | ast.Module,
        caller: Frame | None = None,
        call: ast.Call | None = None,
    ) -> None:
        self.program, self.module, self.function = program, module, function
        self.caller, self.call = caller, call
        self.trace: Trace = caller.trace if caller else Trace()
        self.method = method_of(module, function)
        self.evidence = program.evidence(module, function)
        self.values: dict[ast.expr, Value] = {}
        # Names, attributes and items as data flow alone knows them, without what their uses show.
        self.references: dict[ast.expr, Value] = {}
        self.receiver = UNKNOWN
        self.returns: list[Operand] = []
        self._followed: dict[object, Value] = {}  # Results of calls, since loops are run twice.
        self._bound: dict[Definition | None, Value] = {}
        self._stored: dict[str, Value] = {}  # What was assigned to attributes and items.
        self._tensors: dict[frozenset[Home], Value] = {}
        self._repeating = False

    @property
    def stack(self) -> list[Frame]:
        """This frame, then its callers."""
        return [self, *self.caller.stack] if self.caller else [self]

    @property
    def name(self) -> str:
        return getattr(self.function, "name", "")

    @property
    def outermost_call(self) -> ast.Call | None:
        """The call in the outermost function that leads here."""
        return self.stack[-2].call if self.caller else None

    @property
    def is_in_module(self) -> bool:
        return self.method is not None and self.method.owner.is_module

    @property
    def is_forward(self) -> bool:
        """Whether torch itself expects the results on the device of the inputs."""
        if self.method is None or self.name not in ("forward", "backward"):
            return False
        owner = self.method.owner
        return is_autograd_function(owner) or (owner.is_module and self.name == "forward")

    def run(self, arguments: Mapping[str, Value]) -> Value:
        """Follow the body, and give what it returns. Missing arguments can be anything."""
        assert isinstance(self.function, FunctionNode)
        for parameter in parameters(self.function.args):
            value = arguments.get(parameter.arg) or Value.at(Kind.UNKNOWN, Role.INPUT, parameter)
            if self.method and parameter is self.method.receiver:
                if value.kind is not Kind.OBJECT:
                    value = Value(Kind.OBJECT, classes=frozenset({self.method.owner}))
                self.receiver = value
            elif parameter not in (self.function.args.vararg, self.function.args.kwarg):
                value = declared(self.module, self.function, parameter, value)
            self._bound[self.module.flow(parameter).definition_at[parameter]] = value
        self._block(self.function.body)
        returned = join(operand.value for operand in self.returns) if self.returns else PLAIN
        return annotated(self.function.returns, returned)

    def follow(
        self, call: ast.Call, module: Module, function: FunctionNode, arguments: Mapping[str, Value]
    ) -> Value:
        """Run one of the project's functions, as part of the same trace."""
        key = (call, function, *arguments.items())
        if key not in self._followed:
            self.trace.calls_followed += 1
            self._followed[key] = Frame(self.program, module, function, self, call).run(arguments)
        return self._followed[key]

    def site(self, role: Role, node: ast.expr, like: Value, is_read: bool = False) -> Value:
        """A tensor like the given one, whose device this expression decides."""
        site = Site(role, node=node, frame=self, is_read=is_read)
        if site not in self.trace.sites:
            self.trace.sites.append(site)
        return replace(like, kind=Kind.TENSOR, homes=frozenset({site}))

    def text(self, node: ast.expr | ast.stmt | ast.Module) -> str:
        source = self.module.source
        return source.text if isinstance(node, ast.Module) else source.segment(node)

    def operand(self, node: ast.expr) -> Operand:
        return Operand(node, self.evaluate(node))

    def evaluate(self, node: ast.expr) -> Value:
        value = self._evaluate(node)
        # A global or attribute that was made before this call can be moved only where it is read.
        if earlier := [site for site in value.sites if site.frame.trace is not self.trace]:
            is_attribute = earlier[0].frame.method or isinstance(node, ast.Attribute)
            role = Role.ATTRIBUTE if is_attribute else Role.DEFAULT
            value = self.site(role, node, value, is_read=True)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            self.references[node] = value
            value = self._refined(node, value)
        self.values[node] = value
        return value

    def _refined(self, node: ast.expr, known: Value) -> Value:
        value = self.evidence.refine(node, known)
        if known.kind is not Kind.UNKNOWN or known.uniform or len(known.homes) != 1:
            return value
        # What `xs[0]` shows also holds for `x` in `for x in xs`.
        if value.is_tensor:
            self._tensors[known.homes] = replace(value, sure=False)
            return value
        return self._tensors.get(known.homes, value)

    def add_to(self, node: ast.expr, added: Value) -> None:
        """Put a value in the container that an expression gives."""
        while isinstance(node, ast.Subscript):
            node, added = node.value, container([added])
        known = self.module.reaching(node) if isinstance(node, ast.Name) else []
        local = [d for d in known if d in self._bound and self._bound[d].kind is Kind.CONTAINER]
        for definition in filter(None, local):
            self._bound[definition] = container([*self._bound[definition].items, added])
        if not local or any(isinstance(d.binder, ast.arg) for d in local if d):
            self.trace.note(Fate.ESCAPES, added)

    def _block(self, statements: Iterable[ast.AST]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign():
                source = self.operand(node.value)
                for target in node.targets:
                    self._assign(target, source)
            case ast.AnnAssign(value=ast.expr() as value):
                self._assign(
                    node.target, Operand(value, annotated(node.annotation, self.evaluate(value)))
                )
            case ast.AugAssign():
                self._update(node)
            case ast.Return(value=ast.expr() as value):
                self.returns.append(self.operand(value))
            case ast.For() | ast.While() if not self._repeating:
                # A second pass carries the values at the end of the body to its start.
                self._repeating = True
                self._block([node, node])
                self._repeating = False
            case ast.For() | ast.AsyncFor():
                self._iterate(node)
                self._block([*node.body, *node.orelse])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._capture(node)
            case ast.expr():
                self.evaluate(node)
            case _:
                self._block(ast.iter_child_nodes(node))

    def _iterate(self, loop: ast.For | ast.AsyncFor | ast.comprehension) -> None:
        item = self.evaluate(loop.iter).item()
        self.trace.note(Fate.READ, *(leaf for leaf in item.leaves() if leaf.may_be_scalar))
        self._assign(loop.target, Operand(loop.iter, item))

    def _capture(self, closure: ast.AST) -> None:
        for node in ast.walk(closure):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                seen = (self._bound.get(d, PLAIN) for d in self.module.reaching(node) if d)
                self.trace.note(Fate.ESCAPES, *seen)

    def _assign(self, target: ast.expr, source: Operand) -> None:
        value = source.value
        match target:
            case ast.Name():
                if definition := self.module.flow(target).definition_at.get(target):
                    self._bound[definition] = value
                if self.module.scope(target).owner(target.id) is self.module.index.top:
                    self.trace.note(Fate.ESCAPES, value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                starred = any(isinstance(part, ast.Starred) for part in parts)
                for number, part in enumerate(parts):
                    self._assign(
                        part, Operand(source.node, value.item(None if starred else number))
                    )
            case ast.Starred():
                self._assign(target.value, Operand(source.node, container([value])))
            case ast.Subscript() if (base := self.operand(target.value)).value.is_tensor:
                indexing.write(self, target, base, source)
            case ast.Subscript():
                self.evaluate(target.slice)
                self.add_to(target.value, value)
                self._store(target, value)
            case ast.Attribute():
                self._set_attribute(target, source)
                self._store(target, value)

    def _set_attribute(self, target: ast.Attribute, source: Operand) -> None:
        holder = self.evaluate(target.value)
        old = holder if target.attr == "data" else self._attribute(target, holder)
        is_weight = source.value.classes == REGISTERED or target.attr == "data"
        if is_weight and old.off_cpu and not re.search(_BUILDERS, self.name):
            other = Operand(target, Value(Kind.TENSOR, old.off_cpu))
            self.trace.meet(Meeting(Contact.REPLACES, self, target, source, other))
        else:
            self.trace.note(Fate.ESCAPES, source.value)

    def _store(self, target: ast.expr, value: Value) -> None:
        if root_of(target):
            text = ast.unparse(target)
            self._stored[text] = join([self._stored.get(text, value), value])

    def _update(self, node: ast.AugAssign) -> None:
        target, source = self.operand(node.target), self.operand(node.value)
        if target.value.is_tensor:
            self.trace.note(Fate.WRITTEN, target.value)
        result = self._arithmetic(node, [target, source], in_place=target.value.sure)
        if isinstance(node.target, ast.Name):
            self._assign(node.target, Operand(node.value, result))
        elif not target.value.is_tensor:
            self.trace.note(Fate.ESCAPES, source.value)

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=str(text)) if re.fullmatch(r"cpu|mps|cuda(:\d+)?", text):
                return Value(Kind.DEVICE, frozenset({HOST if text == "cpu" else GPU}))
            case ast.JoinedStr(
                values=[ast.Constant(value="cuda:"), ast.FormattedValue(value=index)]
            ):
                return Value(
                    Kind.DEVICE, self.evaluate(index).homes or frozenset({Home(Role.OPAQUE, node)})
                )
            case ast.Constant():
                return PLAIN
            case ast.Name():
                return self._name(node)
            case ast.Attribute() | ast.Subscript():
                return self._part(node)
            case ast.Call():
                return invocations.evaluate(self, node)
            case ast.BinOp():
                return self._chain(node)
            case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()]):
                pass
            case ast.Compare():
                operands = [self.operand(part) for part in (node.left, *node.comparators)]
                return replace(self._arithmetic(node, operands), integral=True)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Invert()):
                return self.evaluate(node.operand)
            case ast.BoolOp():
                return join(map(self.evaluate, node.values))
            case ast.IfExp():
                self.evaluate(node.test)
                return join(map(self.evaluate, (node.body, node.orelse)))
            case ast.NamedExpr():
                self._assign(node.target, source := self.operand(node.value))
                return source.value
            case ast.Starred():
                return self.evaluate(node.value).item()
            case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
                ordered = not any(isinstance(part, ast.Starred) for part in parts)
                return container(map(self.evaluate, parts), ordered)
            case ast.Dict():
                return container(map(self.evaluate, node.values))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                self._capture(node)
                self.trace.note(Fate.ESCAPES, self.evaluate(node.body))
                return UNKNOWN
            case (
                ast.Yield(value=ast.expr() as inner)
                | ast.YieldFrom(value=inner)
                | ast.Await(value=inner)
            ):
                self.trace.note(Fate.ESCAPES, self.evaluate(inner))
                self.returns.append(Operand(node, UNKNOWN))  # So that a call does not give None.
                return UNKNOWN
        self._block(ast.iter_child_nodes(node))
        return PLAIN

    def _comprehension(self, node: Comprehension) -> Value:
        for loop in node.generators:
            self._iterate(loop)
            self._block(loop.ifs)
        return container(
            [self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)]
        )

    def _name(self, node: ast.Name) -> Value:
        owner = self.module.scope(node).owner(node.id)
        if owner is None or owner is self.module.index.top:
            return self.program.global_value(self.module, node)
        holder = next((f for f in self.stack if f.function is owner.frame.node), None)
        if holder is None:
            if cls := owner_of_self(self.module, node):
                return Value(Kind.OBJECT, classes=frozenset({cls}))
            return Value.at(Kind.UNKNOWN, Role.INPUT, (owner, node.id))
        return holder.bound_by(self.module.reaching(node))

    def bound_by(self, sources: Sequence[Definition | None]) -> Value:
        """The value of a name that these bindings can reach."""
        known = [self._bound[source] for source in sources if source in self._bound]
        return join(known) if known else Value.at(Kind.UNKNOWN, Role.OPAQUE, tuple(sources))

    def _part(self, node: ast.Attribute | ast.Subscript) -> Value:
        if dotted := self.module.qualified(node):
            is_library = dotted.startswith(("torch.", "math.", "numpy."))
            return PLAIN if is_library else Value.at(Kind.UNKNOWN, Role.STORED, dotted)
        base = self.operand(node.value)
        if isinstance(node, ast.Subscript):
            value = indexing.read(self, node, base)
        else:
            value = self._attribute(node, base.value)
        if self._stored and root_of(node) and (stored := self._stored.get(ast.unparse(node))):
            return replace(join([value, stored]), sure=False)
        return value

    def _attribute(self, node: ast.Attribute, base: Value) -> Value:
        name = node.attr
        if base.kind is Kind.OBJECT:
            return self.program.member(base, name)
        if name in operators.PLAIN_ATTRIBUTES:
            return NUMBERS if name == "shape" else PLAIN
        if name == "device":
            return Value(Kind.DEVICE, base.homes)
        if name in operators.TENSOR_ATTRIBUTES and base.kind is not Kind.UNKNOWN:
            value = base.item() if base.kind is Kind.CONTAINER else base
            return replace(value, sure=False) if name == "grad" else value
        return base.part(name)

    def _chain(self, node: ast.BinOp) -> Value:
        # A long sum is a deep tree, so its left spine is followed by a loop.
        spine = [node]
        while isinstance(spine[-1].left, ast.BinOp):
            spine.append(spine[-1].left)
        left = self.operand(spine[-1].left)
        for step in reversed(spine):
            left = Operand(step, self._arithmetic(step, [left, self.operand(step.right)]))
            self.values[step] = left.value
        return left.value

    def _arithmetic(
        self, node: ast.expr | ast.AugAssign, operands: list[Operand], in_place: bool = False
    ) -> Value:
        if any(operand.value.sites for operand in operands):
            operands = list(map(opaque.as_operand, operands))
        values = [operand.value for operand in operands]
        kinds = {value.kind for value in values}
        if Kind.CONTAINER in kinds and not any(value.is_tensor for value in values):
            return container(item for value in values for item in value.items)
        is_matmul = isinstance(getattr(node, "op", None), ast.MatMult)
        result = self.trace.combine(self, node, operands, in_place=in_place, one_dtype=is_matmul)
        unknown = join(value for value in values if value.kind is Kind.UNKNOWN)
        if result and result.rank == 0 and not result.off_cpu and unknown.homes and not in_place:
            # A 0-dim CPU tensor takes on the dims and the device of whatever the other is.
            return Value(Kind.TENSOR, unknown.homes, sure=False, element=True)
        if result:
            return replace(result, rank=None) if is_matmul else result
        if Kind.UNKNOWN not in kinds or Kind.NUMPY in kinds:
            return NUMPY if Kind.NUMPY in kinds else PLAIN
        return unknown
