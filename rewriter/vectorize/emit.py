"""Writes a batched graph out as lines of Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import fx

from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.graph import Path, Style, info
from rewriter.vectorize.naming import SHORT, Naming
from rewriter.vectorize.render import render_reference
from rewriter.vectorize.site import Site

_FUNCTION_WIDTH = 76


@dataclass(frozen=True)
class Line:
    """Leading tabs stand for levels of indentation."""

    text: str
    first: int = 0  # The lines of the old code that it comes from.
    last: int = 0


def statements(site: Site, code: Code, width: int, taken: Sequence[str] = ()) -> list[Line]:
    """`taken` are names that new variables must leave alone."""
    naming = Naming(site, code.graph, width, taken)
    lines: list[Line] = []
    open_tests: Path = ()
    for node in naming.statements():
        details = info(node)
        lines += _headers(naming, open_tests, details.path)
        open_tests, indent = details.path, "\t" * len(details.path)
        if details.style == Style.DEFINITION:
            if lines and not lines[-1].text.endswith(":"):
                lines.append(Line(""))
            body = (Line(f"{indent}\t{text}") for text in details.lines[1:])
            lines += [Line(indent + naming.text(node)), *body, Line("")]
        else:
            syntax = details.syntax
            origin = (syntax.lineno, syntax.end_lineno or 0) if syntax else (0, 0)
            lines += [Line(indent + text, *origin) for text in _wrapped(naming, node)]
    return lines


def function_body(site: Site, code: Code, result: fx.Node, parameters: Sequence[str]) -> list[str]:
    code.assign("", "return", result)
    return [line.text.lstrip(" ") for line in statements(site, code, _FUNCTION_WIDTH, parameters)]


def _wrapped(naming: Naming, statement: fx.Node) -> list[str]:
    text, value = naming.text(statement), naming.value(statement)
    if len(text) <= naming.room(statement) or text == value or len(value) < SHORT:
        return [text]
    return [text.removesuffix(value) + "(", f"\t{value}", ")"]


def _headers(naming: Naming, before: Path, after: Path) -> Iterator[Line]:
    """The `if`, `else` and `with` lines that lead from one statement's block to the next one's."""
    for depth, test in enumerate(after):
        if before[: depth + 1] == after[: depth + 1]:
            continue
        text = render_reference(test.node, naming.names)
        if g.operation(test.node) == "autocast":
            header = f"with {text}:"
        elif test.holds:
            header = f"if {text}:"
        elif before[: depth + 1] == (*after[:depth], g.Test(test.node)):
            header = "else:"
        else:
            header = f"if not ({text}):" if " " in text else f"if not {text}:"
        yield Line("\t" * depth + header)
