"""Edits that free a lambda or nested function from the `self` that it captured."""

from __future__ import annotations

import ast
import re

from rewriter.analysis.replicas.members import Unfixable
from rewriter.analysis.replicas.targets import Closure, Targets
from rewriter.analysis.scopes import parameters
from rewriter.source.branches import block_end, edited, has_multiline_string, indented, lifted
from rewriter.source.edits import Edit
from rewriter.source.text import Source, Span

_HEADER = re.compile(r"lambda\b\s*|def\s+\w+\s*\(\s*")


def take_self(targets: Targets, leaf: ast.expr) -> list[Edit]:
    """Edits after which the closures behind a leaf are given the module as a first argument."""
    module, source = targets.module, targets.module.source
    edits = []
    for closure in targets.closures(leaf):
        if isinstance(closure, ast.FunctionDef):
            if module.uses(module.flow(closure).definition_at[closure]) != [leaf]:
                raise Unfixable(f"`{closure.name}` has other uses")
            if closure.decorator_list:
                raise Unfixable(f"`{closure.name}` has a decorator")
        names = [parameter.arg for parameter in parameters(closure.args)]
        start = _HEADER.match(source.text, source.span(closure).start)
        if start is None or "self" in names:
            raise Unfixable("the stored function cannot be given a parameter `self`")
        if any(targets.is_state(value) or targets.of(value).bound for value in _defaults(closure)):
            raise Unfixable("the stored function keeps part of the module in a default argument")
        space = " " if start[0] == "lambda" else ""
        edits.append(Edit.insert(start.end(), space + ("self, " if names else "self")))
        for name in targets.captured(closure):
            if targets.alias(name) is not name and (path := targets.spell(name)):
                edits.append(Edit(source.span(name), path))
            elif targets.of(name).bound:
                raise Unfixable(f"it calls `{name.id}`, another function that keeps `self`")
    return edits


def can_move(targets: Targets, leaf: ast.expr, closure: Closure, captured: list[ast.Name]) -> bool:
    """Whether a closure can be a method, with what it captured kept in attributes."""
    body = closure.body if isinstance(closure.body, list) else [closure.body]
    inside = {node for part in body for node in ast.walk(part)}
    if has_multiline_string(closure) or any(isinstance(node, ast.Nonlocal) for node in inside):
        return False
    # A closure sees the last value of a variable, and an attribute the one at the store.
    return all(isinstance(value, ast.Constant) for value in _defaults(closure)) and all(
        name in inside and targets.is_settled(name, leaf) for name in captured
    )


def as_method(source: Source, closure: Closure, name: str, edits: list[Edit]) -> list[str]:
    """The lines of a method that does what the closure does after some edits."""
    span = source.span(closure)
    if isinstance(closure, ast.FunctionDef):
        text = edited(source, Span(span.start, block_end(source, closure)), edits)
        return lifted(
            re.sub(r"def\s+\w+", f"def {name}", text, count=1), source.indent(closure.lineno)
        )
    body = source.span(closure.body)
    if source.comments(span) != source.comments(body):
        raise Unfixable("a comment in the lambda would be lost")
    first, *rest = lifted(edited(source, body, edits), source.indent(closure.body.lineno))
    if rest and not _parses_alone(source.slice(body)):
        first, rest = "(", [*indented([first, *rest]), ")"]
    arguments = ", ".join(filter(None, ["self", ast.unparse(closure.args)]))
    return [f"def {name}({arguments}):", *indented([f"return {first}", *rest])]


def _parses_alone(expression: str) -> bool:
    try:
        ast.parse(expression, mode="eval")
    except SyntaxError:
        return False
    return True


def _defaults(closure: Closure) -> list[ast.expr]:
    return [*closure.args.defaults, *filter(None, closure.args.kw_defaults)]
