"""Which assignment each use of a name sees, in static single assignment form."""

from __future__ import annotations

import ast
import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from rewriter.analysis.scopes import (
    Comprehension,
    FunctionNode,
    Index,
    Scope,
    bound_name,
    evaluated_outside,
    parameters,
)


@dataclass(eq=False)
class Definition:
    """One binding of a name.

    `binder` is the construct that binds: an `Assign`, `AugAssign`, `For`, `comprehension`,
    `withitem`, `arg` and so on. `value` is what it assigns, iterates over or enters, and `path`
    leads into that where the target unpacks; None in it marks a position at or after a star.
    """

    name: str
    node: ast.AST
    binder: ast.AST
    value: ast.expr | None = None
    path: tuple[int | None, ...] = ()

    @property
    def assigned(self) -> ast.expr | None:
        """The expression that the name is set to, seen through `a, b = x, y`."""
        if not isinstance(self.binder, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            return None
        value = self.value
        for position in self.path:
            if position is None or not isinstance(value, ast.Tuple | ast.List):
                return None
            if position >= len(value.elts) or any(isinstance(e, ast.Starred) for e in value.elts):
                return None
            value = value.elts[position]
        return value


@dataclass(eq=False)
class Merge:
    """The value of a name where paths join. At the head of a loop it can be its own input."""

    name: str
    at: ast.AST
    inputs: list[Version]
    loops: bool = False


# None stands for a name that is not bound.
Version = Definition | Merge | None
_State = dict[str, Version]


def definitions(version: Version) -> list[Definition | None]:
    """The bindings that a version can come from. None is among them if it can be unbound."""
    found: list[Definition | None] = []
    stack, seen = [version], {version}
    while stack:
        current = stack.pop()
        if isinstance(current, Merge):
            fresh = [v for v in dict.fromkeys(reversed(current.inputs)) if v not in seen]
            seen.update(fresh)
            stack += fresh
        else:
            found.append(current)
    return found


@dataclass
class _Loop:
    mark: int
    breaks: list[_State] = field(default_factory=list)
    continues: list[_State] = field(default_factory=list)


class Flow:
    """The data flow of one function, lambda, class body or module, with its comprehensions."""

    def __init__(self, scope: Scope, index: Index) -> None:
        self._scope, self._index = scope, index
        self._state: _State = {}
        self._undo: list[tuple[str, Version]] = []
        # Each name's versions by time, so that any point can be asked about without a snapshot.
        self._history: dict[str, list[tuple[int, Version]]] = defaultdict(list)
        self._time: dict[ast.AST, int] = {}
        self._clock = 0
        self._loops: list[_Loop] = []
        self._reachable = True
        self.definition_at: dict[ast.AST, Definition] = {}
        self.reads: dict[ast.Name, Version] = {}
        node = scope.node
        if isinstance(node, FunctionNode | ast.Lambda):
            for parameter in parameters(node.args):
                self._define(parameter, parameter)
        if isinstance(node, ast.Lambda):
            self._evaluate(node.body)
        else:
            self._block(node.body)  # type: ignore[attr-defined]

    def version(self, name: str, at: ast.AST) -> Version:
        """What a local name holds just before a statement or expression is evaluated."""
        while at not in self._time:
            at = self._index.parents[at]
        history = self._history.get(name, [])
        position = bisect.bisect_right(history, self._time[at], key=lambda entry: entry[0])
        return history[position - 1][1] if position else None

    def uses(self, definition: Definition) -> list[ast.Name]:
        """The reads in this frame that can see a binding. `x += 1` and `del x` count."""
        return self._uses.get(definition, [])

    @cached_property
    def _uses(self) -> dict[Definition | None, list[ast.Name]]:
        uses = defaultdict(list)
        for name, version in self.reads.items():
            for definition in definitions(version):
                uses[definition].append(name)
        return uses

    def _stamp(self, node: ast.AST) -> None:
        self._time[node] = self._clock
        self._clock += 1

    def _put(self, name: str, version: Version) -> None:
        self._state[name] = version
        self._history[name].append((self._clock, version))

    def _set(self, name: str, version: Version) -> None:
        self._undo.append((name, self._state.get(name)))
        self._put(name, version)

    def _changes(self, mark: int) -> _State:
        return {name: self._state[name] for name, _ in self._undo[mark:]}

    def _roll_back(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._put(*self._undo.pop())

    def _path(self, run: Callable[[], object]) -> list[_State]:
        """Follow one path and undo it. Gives its changes, or nothing if it never ends."""
        mark, self._reachable = len(self._undo), True
        run()
        ends = [self._changes(mark)] if self._reachable else []
        self._roll_back(mark)
        return ends

    def _join(self, at: ast.AST, ends: Sequence[_State]) -> None:
        for name in dict.fromkeys(name for end in ends for name in end):
            inputs = list(dict.fromkeys(end.get(name, self._state.get(name)) for end in ends))
            self._set(name, inputs[0] if len(inputs) == 1 else Merge(name, at, inputs))
        self._reachable = bool(ends)

    def _define(
        self,
        node: ast.AST,
        binder: ast.AST,
        value: ast.expr | None = None,
        path: tuple[int | None, ...] = (),
    ) -> None:
        if isinstance(node, ast.Tuple | ast.List):
            starred = False
            for position, part in enumerate(node.elts):
                starred = starred or isinstance(part, ast.Starred)
                target = part.value if isinstance(part, ast.Starred) else part
                self._define(target, binder, value, (*path, None if starred else position))
        elif isinstance(node, ast.Attribute | ast.Subscript):
            self._evaluate(node)
        elif name := bound_name(node):
            definition = self.definition_at[node] = Definition(name, node, binder, value, path)
            if not isinstance(binder, ast.comprehension):
                self._set(name, definition)

    def _read(self, node: ast.Name) -> None:
        owner = self._index.scope_of[node].owner(node.id)
        if owner is self._scope:
            self.reads[node] = self._state.get(node.id)
        elif owner and owner.frame is self._scope:
            self.reads[node] = self.definition_at.get(owner.bindings[node.id][-1])

    def _evaluate(self, *roots: ast.AST | None) -> None:
        stack = [root for root in reversed(roots) if root]
        while stack:
            node = stack.pop()
            if isinstance(node, ast.Name):
                self._stamp(node)
                self._read(node)
            elif isinstance(node, ast.NamedExpr):
                self._walrus(node)
            elif isinstance(node, ast.Lambda):
                self._stamp(node)
                stack += evaluated_outside(node)
            elif isinstance(node, Comprehension):
                self._comprehension(node)
            elif isinstance(node, ast.expr | ast.keyword | ast.pattern):
                self._stamp(node)
                if isinstance(node, ast.pattern):
                    self._define(node, node)
                stack += reversed(list(ast.iter_child_nodes(node)))

    def _walrus(self, node: ast.NamedExpr) -> None:
        self._evaluate(node.value)
        name, before = node.target.id, self._state.get(node.target.id)
        self._define(node.target, node, node.value)
        outer = self._index.parents[node]
        while not isinstance(outer, ast.stmt | ast.BoolOp | ast.IfExp | Comprehension):
            outer = self._index.parents[outer]
        if not isinstance(outer, ast.stmt):  # It may not be evaluated.
            self._set(name, Merge(name, node, [before, self._state[name]]))

    def _comprehension(self, node: Comprehension) -> None:
        self._stamp(node)
        for generator in node.generators:
            self._evaluate(generator.iter)
            self._define(generator.target, generator, generator.iter)
            self._evaluate(*generator.ifs)
        self._evaluate(*([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]))

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._stamp(statement)
            reachable = self._reachable
            self._statement(statement)
            self._reachable = reachable and self._reachable

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign():
                self._evaluate(node.value)
                for target in node.targets:
                    self._define(target, node, node.value)
            case ast.AnnAssign():
                if node.value:
                    self._evaluate(node.value)
                    self._define(node.target, node, node.value)
            case ast.AugAssign():
                self._evaluate(node.target, node.value)
                if isinstance(node.target, ast.Name):
                    self._define(node.target, node, node.value)
            case ast.Delete():
                self._evaluate(*node.targets)
                for part in ast.walk(node):
                    if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Del):
                        self._set(part.id, None)
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    self._define(alias, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._evaluate(*evaluated_outside(node))
                self._define(node, node)
            case ast.If():
                self._if(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self._evaluate(item.context_expr)
                    if item.optional_vars:
                        self._define(item.optional_vars, item, item.context_expr)
                self._block(node.body)
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.Match():
                self._evaluate(node.subject)
                paths = [self._path(partial(self._case, case)) for case in node.cases]
                self._join(node, [{}, *(end for path in paths for end in path)])
            case ast.Break() | ast.Continue() if self._loops:
                loop = self._loops[-1]
                exits = loop.breaks if isinstance(node, ast.Break) else loop.continues
                exits.append(self._changes(loop.mark))
                self._reachable = False
            case _:
                self._evaluate(*ast.iter_child_nodes(node))
                self._reachable = not isinstance(node, ast.Return | ast.Raise)

    def _if(self, node: ast.If) -> None:
        # A chain of `elif` is a deep tree, so it is followed by a loop and joined once.
        mark, ends, branch = len(self._undo), [], node
        while True:
            self._evaluate(branch.test)
            tests = self._changes(mark)
            ends += [tests | end for end in self._path(partial(self._block, branch.body))]
            if len(branch.orelse) != 1 or not isinstance(branch.orelse[0], ast.If):
                break
            branch = branch.orelse[0]
            self._stamp(branch)
        ends += [tests | end for end in self._path(partial(self._block, branch.orelse))]
        self._roll_back(mark)
        self._join(node, ends)

    def _case(self, case: ast.match_case) -> None:
        self._evaluate(case.pattern, case.guard)
        self._block(case.body)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        if not isinstance(node, ast.While):
            self._evaluate(node.iter)
        heads = [Merge(n, node, [self._state.get(n)], loops=True) for n in self._bound_in([node])]
        for head in heads:
            self._set(head.name, head)
        if isinstance(node, ast.While):
            self._evaluate(node.test)
        loop = _Loop(len(self._undo))

        def iterate() -> None:
            if not isinstance(node, ast.While):
                self._define(node.target, node, node.iter)
            self._block(node.body)

        self._loops.append(loop)
        repeats = self._path(iterate) + loop.continues
        self._loops.pop()
        for head in heads:
            head.inputs += [end.get(head.name, self._state[head.name]) for end in repeats]
        endless = isinstance(node, ast.While) and getattr(node.test, "value", None) is True
        finished = self._path(partial(self._block, node.orelse))
        self._join(node, loop.breaks + ([] if endless else finished))

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        ends = self._path(partial(self._block, [*node.body, *node.orelse]))
        for handler in node.handlers:
            ends += self._path(partial(self._handler, node, handler))
        self._join(node, ends)
        if node.finalbody:
            self._interrupted(node, [*node.body, *node.orelse, *node.handlers], node.finalbody[0])
            self._reachable = True
            self._block(node.finalbody)
            if self._loops:  # A `break` or `continue` in the body passes through here.
                loop = self._loops[-1]
                loop.breaks.append(self._changes(loop.mark))
                loop.continues.append(self._changes(loop.mark))
            self._reachable = self._reachable and bool(ends)

    def _handler(self, node: ast.Try | ast.TryStar, handler: ast.ExceptHandler) -> None:
        self._interrupted(node, node.body, handler)
        self._evaluate(handler.type)
        self._define(handler, handler)
        self._block(handler.body)

    def _interrupted(self, node: ast.stmt, parts: Sequence[ast.AST], at: ast.AST) -> None:
        """An exception can leave a name with any value that it had within `parts`."""
        for name, binders in self._bound_in(parts).items():
            inside = [self.definition_at.get(binder) for binder in binders]
            inputs = [self.version(name, node), self._state.get(name), *inside]
            self._set(name, Merge(name, at, list(dict.fromkeys(inputs))))

    def _bound_in(self, parts: Sequence[ast.AST]) -> dict[str, list[ast.AST]]:
        bound = defaultdict(list)
        for part in parts:
            for node in ast.walk(part):
                name = bound_name(node)
                if name and self._index.scope_of[node].frame is self._scope:
                    is_local = self._index.scope_of[node].owner(name) is self._scope
                    if is_local or name in self._scope.global_names | self._scope.nonlocal_names:
                        bound[name].append(node)
        return bound
