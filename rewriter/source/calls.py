"""Edits to calls, which keep the layout of their arguments and their comments."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from rewriter.source.edits import Edit
from rewriter.source.text import Source, Span

if TYPE_CHECKING:
    import libcst as cst


def add_keyword(source: Source, call: ast.Call, name: str, value: str) -> Edit:
    """Add a last argument: on a line of its own if the others have theirs."""
    import libcst as cst

    def transform(node: cst.Call) -> cst.Call:
        new = _argument(f"{name}={value}")
        if not node.args:
            return node.with_changes(args=[new])
        *others, last = node.args
        lead = others[-1].comma.whitespace_after if others else node.whitespace_before_args  # type: ignore[union-attr]
        has_comma = isinstance(last.comma, cst.Comma)
        gap = last.whitespace_after_arg
        if isinstance(last.comma, cst.Comma) and gap.empty:
            gap = last.comma.whitespace_after
        between: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
        if (
            isinstance(lead, cst.ParenthesizedWhitespace)
            and isinstance(gap, type(lead))
            and (others or has_comma)
        ):
            # The comment that ends the line stays with the argument that it is about.
            between = gap.with_changes(empty_lines=(), last_line=lead.last_line)
            gap = gap.with_changes(first_line=cst.TrailingWhitespace())
        last = last.with_changes(
            comma=cst.Comma(whitespace_after=between), whitespace_after_arg=cst.SimpleWhitespace("")
        )
        new = new.with_changes(
            comma=cst.Comma() if has_comma else cst.MaybeSentinel.DEFAULT, whitespace_after_arg=gap
        )
        return node.with_changes(args=[*others, last, new])

    return _rewrite(source, call, transform)


def change_call(
    source: Source,
    call: ast.Call,
    method: str = "",
    first: str = "",
    without: Sequence[ast.expr] = (),
    then: str = "",
) -> Edit:
    """Call another method, add a first argument, leave some out, or follow it with `.then()`."""
    import libcst as cst

    values = sorted([*call.args, *(keyword.value for keyword in call.keywords)], key=source.span)

    def transform(node: cst.Call) -> cst.Call:
        kept = [new for new, old in zip(node.args, values, strict=True) if old not in without]
        arguments = [_argument(first), *kept] if first else kept
        if arguments and node.args:
            end = node.args[-1]
            arguments[-1] = arguments[-1].with_changes(
                comma=end.comma, whitespace_after_arg=end.whitespace_after_arg
            )
        func = node.func.with_changes(attr=cst.Name(method)) if method else node.func
        return node.with_changes(func=func, args=arguments)

    return _rewrite(source, call, transform, then)


def drop_method(source: Source, call: ast.Call) -> Edit:
    """Turn `value.method(...)` into `value`."""
    import libcst as cst

    return _rewrite(source, call, lambda node: cst.ensure_type(node.func, cst.Attribute).value)


def append_method(source: Source, node: ast.expr, parent: ast.AST, text: str) -> Edit:
    """Call a method, given as `.name(...)`, on the value of any expression."""
    span = source.span(node)
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
        return Edit.insert(span.end, text)
    enclosed = source.text[span.start - 1] == "(" and source.text[span.end] == ")"
    if enclosed and not isinstance(parent, ast.Call):
        return Edit.insert(span.end + 1, text)
    return Edit(span, f"({source.slice(span)}){text}")


def assignment_to_call(
    source: Source, statement: ast.Assign, callee: str, first: str, last: str
) -> list[Edit]:
    """Turn `target = value` into `callee(first, value, last)`."""
    span, after_target = source.span(statement), source.span(statement.targets[0]).end
    equals = re.compile(r"[^=]*=[ \t]*").match(source.text, after_target)
    assert equals
    return [
        Edit(Span(span.start, equals.end()), f"{callee}({first}, "),
        Edit.insert(span.end, f", {last})"),
    ]


def drops_comment(source: Source, edits: Iterable[Edit]) -> bool:
    """Whether the edits take away a comment, along with the argument or call that it is on."""
    return any(source.slice(edit.span).count("#") > edit.text.count("#") for edit in edits)


def quoted(source: Source, text: str) -> str:
    """A string literal, in the quotes that the file's other short strings have."""
    quotes = re.findall(r"""(?<!["'\w])(["'])[\w:.]+\1""", source.text)
    quote = "'" if quotes.count("'") > quotes.count('"') else '"'
    return quote + text + quote


def _argument(text: str) -> cst.Arg:
    import libcst as cst

    return cst.ensure_type(cst.parse_expression(f"f({text})"), cst.Call).args[0]


def _rewrite(
    source: Source,
    call: ast.Call,
    transform: Callable[[cst.Call], cst.BaseExpression],
    then: str = "",
) -> Edit:
    """Only what differs is replaced, so that calls within this one can be edited with it."""
    import libcst as cst

    span = source.span(call)
    old = source.slice(span)
    # The parentheses let a chain of methods run over several lines.
    parsed = cst.ensure_type(cst.parse_expression(f"({old})"), cst.Call)
    changed = transform(parsed.with_changes(lpar=(), rpar=()))
    new = cst.Module([], default_newline=source.newline(span.start)).code_for_node(changed) + then
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    return Edit(Span(span.start + head, span.end - tail), new[head : len(new) - tail])


def _shared_start(one: str, other: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))
