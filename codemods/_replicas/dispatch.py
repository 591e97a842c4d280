"""Branches on a recorded choice: at the call if it reads well there, or else in a method."""

from __future__ import annotations

import ast

from codemods._replicas.choices import Choice
from codemods._replicas.findings import Rewrite
from codemods._replicas.options import Option
from codemods._replicas.signatures import header
from rewriter.analysis.replicas.audience import Audience
from rewriter.analysis.replicas.members import Unfixable, call_of
from rewriter.analysis.replicas.names import Names
from rewriter.analysis.replicas.stored import Stored
from rewriter.analysis.replicas.uses import How, Use, scripts_models
from rewriter.analysis.scopes import Comprehension
from rewriter.source.branches import (
    edited,
    indented,
    insert_above,
    insert_after,
    quoted,
    replace_simple,
)
from rewriter.source.edits import Edit
from rewriter.source.statements import stands_alone

_LINE_LENGTH = 100
# What may evaluate a call later, repeatedly or not at all.
_DEFERRING = ast.Lambda | Comprehension | ast.IfExp | ast.BoolOp


class Dispatch:
    """The rewrite of one stored callable. Raises `Unfixable`."""

    def __init__(self, stored: Stored, uses: list[Use]) -> None:
        if stored.obstacle:
            raise Unfixable(stored.obstacle)
        self._stored, self._audience = stored, Audience.of(stored, uses)
        self._module, self._source = stored.members.module, stored.members.module.source
        self._names = Names(stored.members)
        self._choice = Choice(stored, self._audience, self._names)
        self._options = self._choice.options.all
        self._tests = [u for u in self._audience.own if u.how in (How.NONE_TEST, How.TRUTH_TEST)]
        self._reads = [use for use in self._audience.own if use not in self._tests]

    def rewrite(self) -> Rewrite:
        stored, choice, source = self._stored, self._choice, self._source
        if self._audience.public and stored.is_none_implicitly:
            raise Unfixable("other code needs its name, and it can be None")
        edits = choice.rewrite_stores()
        dispatcher = self._rewrite_reads(edits)
        methods = [*([self._dispatcher(dispatcher)] if dispatcher else []), *choice.options.methods]
        if lines := [line for method in methods for line in ("", *method)]:
            edits.append(insert_after(source, next(iter(stored.leaves)).method.node, lines))
        if lines := choice.class_lines():
            first = next(iter(stored.members.cls.methods.values())).node
            edits.append(insert_above(source, first, [*lines, ""]))
        risky = choice.may_stop_scripting and scripts_models(stored.members)
        return Rewrite(edits, "TorchScript would have to compile every branch" if risky else None)

    def _rewrite_reads(self, edits: list[Edit]) -> str | None:
        """Add the edits of the class's own reads. Gives the dispatcher's name, if one is needed."""
        name, choice, span = self._stored.name, self._choice, self._source.span
        if not choice.is_needed and self._options[0].callee == f"self.{name}":
            return None  # The closure became a method of that name.
        if self._audience.public or (self._tests and not choice.is_needed):
            return name
        edits += [Edit(span(use.node), f"self.{choice.attribute}") for use in self._tests]
        if inline := self._inline():
            edits += inline
            return None
        # Under the old name, it could not be None, and what an old pickle holds would hide it.
        if choice.in_place or self._stored.may_be_none or self._audience.resettable:
            name = self._names.fresh("call", name)
            edits += [Edit(span(use.node), f"self.{name}") for use in self._reads]
        return name

    def _inline(self) -> list[Edit] | None:
        """Edits that need no dispatcher, where there is one option or one call."""
        module, source = self._module, self._source
        calls = [call for use in self._reads if (call := call_of(module, use.node))]
        guarded = {test.method for test in self._tests}
        if len(calls) < len(self._reads) or not all(map(self._sees_globals, calls)):
            return None
        if self._stored.may_be_none and any(use.method not in guarded for use in self._reads):
            return None
        option, *others = self._options
        if others or self._choice.in_place:
            edit = self._branches_at(calls[0]) if len(calls) == 1 else None
            return [edit] if edit else None
        if not option.leading and not option.keywords:
            return [Edit(source.span(call.func), option.callee) for call in calls]
        if all(map(self._can_repeat, calls)):
            return [Edit(source.span(call), option.call(self._arguments(call))) for call in calls]
        return None

    def _sees_globals(self, call: ast.Call) -> bool:
        scope, top = self._module.scope(call), self._module.index.top
        if any(isinstance(node, ast.JoinedStr) for node in self._module.ancestors(call)):
            return False  # Before Python 3.12, the positions in an f-string cannot be trusted.
        return all(scope.owner(name) in (None, top) for name in self._choice.global_names())

    def _can_repeat(self, code: ast.expr | ast.stmt) -> bool:
        """Whether code can be written anew: one line, which reads the attribute just once."""
        inside = set(ast.walk(code))
        return (
            code.lineno == code.end_lineno
            and sum(u.node in inside for u in self._audience.own) == 1
        )

    def _arguments(self, call: ast.Call) -> list[str]:
        parts: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        texts = (
            (part, self._source.segment(part)) for part in sorted(parts, key=self._source.span)
        )
        return [f"({text})" if isinstance(part, ast.Yield) else text for part, text in texts]

    def _branches_at(self, call: ast.Call) -> Edit | None:
        source, statement = self._source, self._module.statement(call)
        if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr):
            return None
        if not self._can_repeat(statement) or not stands_alone(source, statement):
            return None
        if any(isinstance(node, _DEFERRING) for node in self._module.ancestors(call)):
            return None
        # The choice is now read first, so no call before this one may change it.
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        if self._audience.resettable and any(
            source.span(c).end <= source.span(call).start for c in calls
        ):
            return None

        def with_call(option: Option) -> list[str]:
            edit = Edit(source.span(call), option.call(self._arguments(call)))
            return [edited(source, source.span(statement), [edit])]

        lines = self._choice.branches(with_call)
        fits = statement.col_offset + max(len(line.expandtabs(4)) for line in lines) <= _LINE_LENGTH
        return replace_simple(source, statement, lines) if fits else None

    def _dispatcher(self, name: str) -> list[str]:
        stored, parameters = self._stored, self._choice.parameters()

        def forwarding(option: Option) -> list[str]:
            if parameters is None or option.signature is None:
                return [f"return {option.call(['*args', '**kwargs'])}"]
            return [f"return {option.call([p.name for p in option.signature.parameters])}"]

        on_none = None
        if stored.may_be_none and not self._audience.public and not self._choice.in_place:
            on_none = [f"raise TypeError({quoted(self._source, f'{stored.name} is None')})"]
        signatures = [option.signature for option in self._options if option.signature]
        takes = (
            "(self, *args, **kwargs)"
            if parameters is None
            else header(stored.members.cls, parameters, signatures)
        )
        return [f"def {name}{takes}:", *indented(self._choice.branches(forwarding, on_none))]
