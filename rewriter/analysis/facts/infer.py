"""Works out facts on demand, by following each value back to where it comes from."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import cached_property

from rewriter.analysis import calls
from rewriter.analysis.classes import Class, method_of, owner_of_self
from rewriter.analysis.facts import arithmetic, builtin, clues, families, layers, operators, shapes
from rewriter.analysis.facts.annotations import annotated
from rewriter.analysis.facts.attributes import constructed_values
from rewriter.analysis.facts.call import Call
from rewriter.analysis.facts.changes import Changes
from rewriter.analysis.facts.evidence import Evidence, Key, key_of
from rewriter.analysis.facts.fact import Fact, Kind, Layer, Symbols
from rewriter.analysis.facts.lists import additions
from rewriter.analysis.facts.sizes import ONE, ZERO, Size
from rewriter.analysis.flow import Definition, Merge, Version
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode

_MAX_CALL_DEPTH = 4
# How many other functions one question may lead into. Beyond that, values are unknown.
_MAX_VISITS = 40
_MAX_CALLERS = _MAX_VISITS // 4
# A chain of assignments longer than this ends in "unknown", and not in a full stack.
_MAX_NESTING = 60


class Facts:
    """Facts of a function's expressions, which hold given that statement `at` is reached."""

    def __init__(
        self,
        module: Module,
        at: ast.stmt,
        caller: Facts | None = None,
        arguments: dict[str, Fact] | None = None,
    ) -> None:
        self.module, self.at = module, at
        self.symbols: Symbols = caller.symbols.branch() if caller else Symbols()
        self._depth: int = caller._depth + 1 if caller else 0
        self._nesting: int = caller._nesting if caller else 0
        self._visits: list[ast.stmt] = caller._visits if caller else []
        self._visits.append(at)
        self._arguments = arguments
        self._known: dict[object, Fact] = {}
        self._frame = module.scope(at).frame.node
        self._changes = Changes(module, self._frame)

    def of(self, node: ast.expr) -> Fact:
        key = key_of(self.module, node) if self._changes.is_stable(node) else None
        if (key or node) not in self._known:
            self._nesting += 1
            fact = self._evaluate(node) if self._nesting < _MAX_NESTING else self.symbols.unknown()
            self._nesting -= 1
            if self._changes.reshapes_in_place and fact.kind & Kind.TENSOR:
                fact = self._refined(fact, key, ranks=False)
                return replace(fact, shape=self.symbols.shape(), contiguous=False, squeezed=False)
            self._known[key or node] = self._refined(fact, key)
        return self.symbols.settled(self._known[key or node])

    @property
    def _may_follow(self) -> bool:
        return self._depth < _MAX_CALL_DEPTH and len(self._visits) < _MAX_VISITS

    def learn_bounds(self) -> None:
        """Note which integers the code before `at` shows to be at least 0."""
        for size in self._evidence.sizes:
            if value := self.of(size).value:
                self.symbols.at_least_zero.append(value)
        for left, right, margin in self._evidence.orderings:
            a, b = self.of(left), self.of(right)
            if a.kind == b.kind == Kind.INT and a.value and b.value:
                self.symbols.at_least_zero.append(a.value - b.value - margin)

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self.module, self.at)

    def _refined(self, fact: Fact, key: Key | None, ranks: bool = True) -> Fact:
        """A fact, with what the function's uses of the value add to it."""
        if key is None:
            return fact
        for clue in self._evidence.clues.get(key, ()):
            if clue.layer and not layers.takes_tensors(self.of(clue.layer).layer):
                continue
            if fact.kind & clue.kind:
                fact = replace(fact, kind=fact.kind & clue.kind)
            if ranks:
                if clue.rank is not None:
                    self.symbols.learn_rank(fact.shape, clue.rank)
                self.symbols.learn_rank(fact.shape, clue.least_rank, exact=False)
        return fact

    def _evaluate(self, node: ast.expr) -> Fact:
        symbols = self.symbols
        if dotted := self.module.qualified(node):
            return builtin.imported_value(dotted) or symbols.unknown()
        match node:
            case ast.Constant():
                return Fact.literal(node.value)
            case ast.Name():
                return self._name(node)
            case ast.Tuple() | ast.List():
                items = self._spread(node.elts)
                return symbols.unknown(Kind.LIST) if items is None else Fact.sequence(items)
            case ast.ListComp():
                return replace(symbols.unknown(Kind.LIST), item=symbols.loosened(self.of(node.elt)))
            case ast.Dict() | ast.DictComp() | ast.Set() | ast.JoinedStr():
                return symbols.unknown(Kind.OTHER)
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript():
                parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                return builtin.item(self.of(node.value), list(map(self._index, parts)), symbols)
            case ast.BinOp():
                return self._operator(node.op, node.left, node.right)
            case ast.UnaryOp():
                return self._operator(node.op, node.operand)
            case ast.Compare(ops=[op], comparators=[right]):
                return self._operator(op, node.left, right)
            case ast.IfExp():
                return symbols.join([self.of(node.body), self.of(node.orelse)], node)
            case ast.Call():
                return self._call(node) or symbols.unknown()
        return symbols.unknown()

    def _spread(self, nodes: list[ast.expr]) -> list[Fact] | None:
        facts: list[Fact] = []
        for node in nodes:
            items = self.of(node.value).items if isinstance(node, ast.Starred) else [self.of(node)]
            if items is None:
                return None
            facts += items
        return facts

    def _index(self, node: ast.expr) -> shapes.Index:
        if isinstance(node, ast.Slice):
            parts = (node.lower, node.upper, node.step)
            return shapes.Slice(*(self.of(part) if part else None for part in parts))
        return self.of(node)

    def _operator(self, op: ast.AST, *operands: ast.expr) -> Fact:
        if type(op) not in arithmetic.OPERATORS:
            return self.symbols.unknown()
        name, _ = arithmetic.OPERATORS[type(op)]
        return arithmetic.result(name, [self.of(node) for node in operands], self.symbols)

    def _name(self, node: ast.Name) -> Fact:
        owner = self.module.scope(node).owner(node.id)
        if owner is None:
            return self.symbols.unknown()
        binders = owner.bindings[node.id]
        if owner.frame.node is not self._frame:  # Any code may rebind it, so only a hint is taken.
            value = getattr(self.module.parent(binders[0]), "value", None)
            numeric = len(binders) == 1 and builtin.is_number_literal(value)
            return replace(self.symbols.unknown(), numeric=numeric)
        if any(self.module.scope(binder).frame is not owner.frame for binder in binders):
            return self.symbols.unknown()  # An inner function sets it, by `nonlocal`.
        return replace(self.version(self.module.version(node)), fresh=False)

    def version(self, version: Version) -> Fact:
        if version not in self._known or version is None:
            self._known[version] = fact = self.symbols.unknown()  # Stands while it is worked out.
            if isinstance(version, Definition):
                fact = self._with_additions(version, self._definition(version))
            elif isinstance(version, Merge) and not version.loops:
                fact = self.symbols.join([self.version(v) for v in version.inputs], version)
            if version and not self._changes.reshapes_in_place:
                fact = self._refined(fact, (version.name, version))
            self._known[version] = fact
        return self.symbols.settled(self._known[version])

    def _definition(self, definition: Definition) -> Fact:
        binder, value = definition.binder, definition.value
        if isinstance(binder, ast.arg):
            return self._parameter(binder)
        if value is None or isinstance(binder, ast.withitem):
            return self.symbols.unknown()
        if isinstance(binder, ast.AugAssign):
            before = self.of(binder.target)
            return before if before.is_tensor else self._operator(binder.op, binder.target, value)
        if isinstance(binder, ast.For | ast.AsyncFor | ast.comprehension):
            fact = self._element(value, binder)
        else:
            fact = self.of(value)
        if isinstance(binder, ast.AnnAssign) and fact.kind == Kind.ANY:
            fact = annotated(self.module, binder.annotation, self.symbols)
        for position in definition.path:
            if position is None:
                return self.symbols.unknown()
            fact = builtin.unpacked(fact, position, self.symbols)
        return fact

    def _with_additions(self, definition: Definition, fact: Fact) -> Fact:
        """A list's facts must allow for what is done to it later."""
        if fact.kind not in (Kind.LIST, Kind.OTHER) or builtin.is_shape(fact):
            return fact
        added = additions(self.module, definition)
        if added == [] or isinstance(definition.assigned, ast.Tuple):
            return fact
        members = [*(fact.items or ()), *filter(None, [fact.item])]
        unknown = self.symbols.unknown(fact.kind)
        if added is None or (fact.items is None and fact.item is None):
            return unknown
        members += [self.of(node) for node in added]
        return replace(unknown, item=self.symbols.loosened(self.symbols.join(members, definition)))

    def _element(self, iterable: ast.expr, loop: ast.AST) -> Fact:
        symbols = self.symbols
        call = iterable if isinstance(iterable, ast.Call) else None
        match call and self.module.qualified(call.func), call:
            case "builtins.range", ast.Call(args=bounds):
                return self._counter([self.of(bound).value for bound in bounds], loop)
            case "builtins.enumerate", ast.Call(args=[items, *start], keywords=keywords):
                from_zero = not (start or keywords)
                counter = Fact.integer(symbols.size()) if from_zero else symbols.unknown(Kind.INT)
                return Fact.sequence([counter, self._element(items, loop)])
            case "builtins.zip", ast.Call(args=parts) if not clues.has_star(parts):
                return Fact.sequence([self._element(part, loop) for part in parts])
            case "builtins.reversed", ast.Call(args=[items, *_]):
                return self._element(items, loop)
        return builtin.unpacked(self.of(iterable), None, symbols)

    def _counter(self, bounds: list[Size | None], loop: ast.AST) -> Fact:
        start, stop, step = ([ZERO, *bounds, ONE] if len(bounds) == 1 else [*bounds, ONE, ONE])[:3]
        rising = step and self.symbols.is_never_negative(step)
        if not (rising and start and stop and self.symbols.is_never_negative(start)):
            return self.symbols.unknown(Kind.INT)
        value = start + self.symbols.size()
        if loop in self.module.ancestors(self.at):
            self.symbols.at_least_zero.append(stop - value - 1)
        return Fact.integer(value)

    def _parameter(self, parameter: ast.arg) -> Fact:
        function, symbols = self._frame, self.symbols
        if not isinstance(function, FunctionNode) or _is_variadic(parameter, function):
            return symbols.unknown(Kind.LIST | Kind.OTHER)
        method = method_of(self.module, function)
        if method and method.receiver is parameter:
            return symbols.unknown(Kind.LAYER | Kind.OTHER)
        default = calls.default_of(function, parameter.arg)
        declared = annotated(self.module, parameter.annotation, symbols)
        declared = replace(declared, numeric=builtin.is_number_literal(default))
        if default and clues.constant(default) is None:
            declared = replace(declared, kind=declared.kind | Kind.NONE)
        passed = self._passed(function, parameter.arg)
        if passed is None or not passed.kind & declared.kind:
            return declared
        numeric = passed.numeric or passed.is_number or declared.numeric
        narrowed = replace(passed, kind=passed.kind & declared.kind, numeric=numeric, fresh=False)
        return replace(narrowed, item=passed.item or declared.item)

    def _passed(self, function: FunctionNode, name: str) -> Fact | None:
        """What the callers pass, where the function receives nothing else."""
        default = calls.default_of(function, name)
        fallback = Fact.literal(default.value) if isinstance(default, ast.Constant) else None
        if self._arguments is not None:
            return self._arguments.get(name, fallback)
        facts = [
            caller.of(site.arguments[name]) if name in site.arguments else fallback
            for site, caller in self._callers
        ]
        if not facts or None in facts:
            return None
        return self.symbols.join([fact for fact in facts if fact], function)

    @cached_property
    def _callers(self) -> list[tuple[calls.CallSite, Facts]]:
        assert isinstance(self._frame, FunctionNode)
        sites = calls.callers(self.module, self._frame) if self._may_follow else None
        if not sites or len(sites) > _MAX_CALLERS:
            return []
        if not all(site.module.function(site.node) for site in sites):
            return []
        return [(s, Facts(s.module, s.module.statement(s.node), self)) for s in sites]

    def _attribute(self, node: ast.Attribute) -> Fact:
        if owner := owner_of_self(self.module, node.value):
            return self._set_here(owner, node) or self._member(owner, node.attr)
        base = self.of(node.value)
        if base.layer and base.layer.name and node.attr == "weight":
            return self.symbols.unknown(Kind.TENSOR | Kind.NONE)
        kinds = {"dtype": Kind.DTYPE | Kind.OTHER, "shape": Kind.LIST}
        found = operators.attribute(base, node.attr, self.symbols)
        return found or self.symbols.unknown(kinds.get(node.attr, Kind.ANY))

    def _set_here(self, owner: Class, read: ast.Attribute) -> Fact | None:
        """An attribute that only this method sets, read further down in it."""
        stores = [store for entry in owner.lineage for store in entry.stores.get(read.attr, [])]
        if len(stores) != 1:
            return None
        (store,) = stores
        if store.value is None or store.method.node is not self._frame:
            return None
        always_runs = self.module.parent(store.node) in store.method.node.body
        if not always_runs or store.value.lineno >= read.lineno:
            return None
        fact = self.of(store.value)
        return replace(fact, fresh=False) if fact.is_number else None

    def _member(self, owner: Class, name: str) -> Fact:
        """An attribute has the type and rank that `__init__` gave it, but any value and size."""
        symbols = self.symbols
        values = constructed_values(owner, name) if self._may_follow else []
        facts = [Facts(module, module.statement(node), self).of(node) for module, node in values]
        if not facts:
            return symbols.unknown()
        joined = symbols.join(facts, (owner, name))
        fact = symbols.loosened(joined)
        if joined.is_number:
            return replace(fact, kind=Kind.INT | Kind.FLOAT)
        return replace(fact, layer=joined.layer, squeezed=False)

    def _call(self, call: ast.Call) -> Fact | None:
        symbols, function = self.symbols, call.func
        dotted = self.module.qualified(function) or ""
        arguments = self._spread(call.args)
        keywords = {k.arg: self.of(k.value) for k in call.keywords if k.arg}
        name = families.operator_name(dotted)
        receiver = None
        if not dotted and isinstance(function, ast.Attribute):
            receiver = builtin.as_receiver(self.of(function.value), function.attr)
            name = function.attr if receiver else None
            if not (receiver or call.args or call.keywords):
                found = builtin.array_method(self.of(function.value), function.attr, symbols)
                if found:
                    return found
        if arguments is None or len(keywords) < len(call.keywords):
            return builtin.with_hidden_arguments(name, receiver, symbols)
        if name:
            given = [receiver, *arguments] if receiver else arguments
            found = operators.apply(Call(name, given, keywords, symbols))
            return found or layers.constructed(name, arguments, keywords, symbols)
        if dotted.startswith(("builtins.", "math.", "numpy.")):
            return builtin.call(dotted, arguments, symbols)
        return self._project_call(call, arguments)

    def _project_call(self, call: ast.Call, arguments: list[Fact]) -> Fact | None:
        """A call of one of the project's classes, functions or layers."""
        if built := Class.of(self.module.project.resolve(self.module, call.func)):
            return Fact(Kind.LAYER, layer=Layer(definition=built)) if built.is_module else None
        layer = self.of(call.func).layer
        if layer and layer.name:
            return layers.output(layer, arguments[0], self.symbols) if arguments else None
        return self._returned(call, layer)

    def _returned(self, call: ast.Call, layer: Layer | None) -> Fact | None:
        callee = calls.callee(self.module, call, layer.definition if layer else None)
        if callee is None or not self._may_follow:
            return None
        module, function = callee.module, callee.function
        own = list(ast.walk(function))
        returns = [n for n in own if isinstance(n, ast.Return) and module.function(n) is function]
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own):
            return None
        if not isinstance(function.body[-1], ast.Return) or not all(r.value for r in returns):
            return annotated(module, function.returns, self.symbols)
        arguments = {name: self.of(value) for name, value in callee.arguments.items()}
        facts = [Facts(module, r, self, arguments).of(r.value) for r in returns if r.value]
        fact = replace(self.symbols.join(facts, (call, self)), fresh=False)
        return annotated(module, function.returns, self.symbols) if fact.kind == Kind.ANY else fact


def _is_variadic(parameter: ast.arg, function: FunctionNode) -> bool:
    return parameter in (function.args.vararg, function.args.kwarg)
