"""A parameter list for a dispatcher, so that it takes what each of its targets takes."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from rewriter.analysis.calls import is_transparent
from rewriter.analysis.classes import Class, Method
from rewriter.analysis.scopes import FunctionNode


@dataclass(frozen=True)
class Parameter:
    name: str
    default: str
    annotation: str


@dataclass(frozen=True)
class Signature:
    """The parameters that a caller fills: those of a definition, less the first `skipped`."""

    node: FunctionNode | ast.Lambda
    skipped: int = 0

    @classmethod
    def of(cls, methods: Sequence[Method]) -> Signature | None:
        """The one that a method has in every class that defines it."""
        alike = len({(ast.dump(m.node.args), m.receiver is None) for m in methods}) == 1
        if alike and all(is_transparent(m.owner.module, m.node) for m in methods):
            return cls(methods[0].node, int(methods[0].receiver is not None))
        return None

    @property
    def parameters(self) -> list[Parameter]:
        named, given = self.node.args.args, self.node.args.defaults
        defaults = [*[None] * (len(named) - len(given)), *given]
        pairs = zip(named, defaults, strict=False)
        return [Parameter(p.arg, _text(d), _text(p.annotation)) for p, d in pairs][self.skipped :]

    @property
    def is_simple(self) -> bool:
        """Whether it can be repeated elsewhere, and its arguments passed on by position."""
        args = self.node.args
        special = args.vararg or args.kwarg or args.kwonlyargs or args.posonlyargs
        return not special and all(isinstance(value, ast.Constant) for value in args.defaults)


def shared_parameters(
    signatures: Sequence[Signature | None], may_ignore: bool
) -> list[Parameter] | None:
    """One list that serves every signature. With `may_ignore`, some lack its optional end."""
    if not all(signature and signature.is_simple for signature in signatures):
        return None
    lists = [signature.parameters for signature in signatures if signature]
    longest = max(lists, key=len)
    for own in lists:
        if any(
            (a.name, a.default) != (b.name, b.default) for a, b in zip(own, longest, strict=False)
        ):
            return None
        if not all(may_ignore and extra.default for extra in longest[len(own) :]):
            return None
    return longest


def header(cls: Class, parameters: Sequence[Parameter], signatures: Sequence[Signature]) -> str:
    """What follows a dispatcher's name. It keeps annotations on which all targets agree."""
    # Only in this class are the names in an annotation sure to be bound.
    annotated = all(signature.node in cls.node.body for signature in signatures)
    texts = ["self"]
    for number, parameter in enumerate(parameters):
        hints = {p.annotation for s in signatures for p in s.parameters[number : number + 1]}
        hint = parameter.annotation if annotated and len(hints) == 1 else ""
        default = parameter.default and (" = " if hint else "=") + parameter.default
        texts.append(parameter.name + (hint and f": {hint}") + default)
    results = {_text(getattr(signature.node, "returns", None)) for signature in signatures}
    result = results.pop() if annotated and len(results) == 1 else ""
    return f"({', '.join(texts)})" + (result and f" -> {result}")


def _text(node: ast.expr | None) -> str:
    return ast.unparse(node) if node else ""
