"""The edits that put new lines in a region's place, and make later code use their results."""

from __future__ import annotations

import ast

from rewriter.analysis.module import Module
from rewriter.source.edits import Edit
from rewriter.source.statements import (
    delete_statement,
    render,
    replace_statement,
    stands_alone,
    with_comment,
)
from rewriter.source.text import Source
from rewriter.vectorize.plan import Plan
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.trace.carried import assigned


def results(plan: Plan) -> list[tuple[str, ast.Call]]:
    """Each call that joins a list, with the name under which the new lines leave its value."""
    if isinstance(plan.region.node, ast.Call):
        return [(plan.result_name, plan.region.node)]
    return [(joined.name, joined.call) for joined in plan.region.lists]


def needless(plan: Plan) -> list[ast.stmt]:
    """The statements before the loop that only set it up."""
    region = plan.region
    if plan.keeps_loop:
        return []
    names = {joined.name for joined in region.lists}
    creations = dict.fromkeys(joined.creation for joined in region.lists if joined.creation)
    only_ours = (statement for statement in creations if names.issuperset(assigned(statement)))
    return [*plan.dropped.values(), *filter(None, [region.counter]), *only_ours]


def edits(plan: Plan, lines: list[str], width: int | None) -> tuple[Edit, ...]:
    """With a `width`, the last line's value may go straight into the code that uses it."""
    module, statement = plan.site.module, plan.region.statement
    source = module.source
    found = [delete_statement(source, setup) for setup in needless(plan)]
    if plan.site.needs_torch_import:
        found.append(_torch_import(module))
    replaces = not isinstance(plan.region.node, ast.Call)
    for name, call in results(plan):
        user = module.statement(call)
        if _only_assigns(source, user, name, call):
            replaces = replaces or user is statement
            found += [] if user is statement else [delete_statement(source, user)]
        elif width and (value := _inlined(plan, lines[-1], name, call, width)):
            lines = lines[:-1]
            found.append(Edit(source.span(call), value))
            if user is not statement:
                # No other fix may put statements here in this round: they could reuse our names.
                found.append(Edit.insert(source.span(user).start, ""))
        else:
            found.append(Edit(source.span(call), name))
    return (*found, _lines_edit(source, statement, lines, replaces))


def _lines_edit(source: Source, statement: ast.stmt, lines: list[str], replaces: bool) -> Edit:
    if replaces:
        return (
            replace_statement(source, statement, lines)
            if lines
            else delete_statement(source, statement)
        )
    start, indent = source.span(statement).start, source.indent(statement.lineno)
    text = render(source, lines, indent, start) + source.newline(start) + indent if lines else ""
    return Edit.insert(start, text)


def _only_assigns(source: Source, statement: ast.stmt, name: str, call: ast.Call) -> bool:
    """Whether a statement is just `name = call`, with no comment that would be lost."""
    bare = stands_alone(source, statement) and with_comment(source, statement) == source.span(
        statement
    )
    return bare and ast.unparse(statement) == f"{name} = {ast.unparse(call)}"


def _inlined(plan: Plan, line: str, name: str, call: ast.Call, width: int) -> str | None:
    """The value of the last line, if it can stand in place of the call and reads well there."""
    module, statement = plan.site.module, plan.region.statement
    source, user, block = module.source, module.statement(call), module.block(statement)
    value = line.removeprefix(f"{name} = ")
    if value == line or "#" in value or len(results(plan)) > 1:
        return None
    if user is not statement:  # Nothing may run in between that could change the operands.
        calls = (n for n in ast.walk(user) if isinstance(n, ast.Call) and call not in ast.walk(n))
        if block.index(user) > block.index(statement) + 1 or any(
            source.span(n) < source.span(call) for n in calls
        ):
            return None
    is_primary = isinstance(ast.parse(value, mode="eval").body, ast.Call | ast.Subscript | ast.Name)
    if not is_primary and getattr(user, "value", None) is not call:
        value = f"({value})"
    length = len(source.segment(user)) - len(source.segment(call)) + len(value)
    return value if length <= width else None


def _torch_import(module: Module) -> Edit:
    for statement in module.tree.body:
        names = statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else []
        if any("torch" in module.imported(alias) for alias in names):
            start = module.source.line_span(statement.lineno).start
            return Edit.insert(start, "import torch" + module.source.newline(start))
    raise Refusal("the rewrite needs `import torch`, and the file imports nothing of it")
