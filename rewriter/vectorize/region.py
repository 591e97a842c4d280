"""Finds candidate loops, and the statements around each that are rewritten with it.

This runs on every file, so it looks at syntax alone and imports no torch.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rewriter.analysis.calls import argument
from rewriter.analysis.facts.evidence import unconditional
from rewriter.analysis.facts.lists import appended_value
from rewriter.analysis.flow import Definition
from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode
from rewriter.source.statements import stands_alone
from rewriter.vectorize.refusal import Refusal, quote

Loop = ast.For | ast.While
# A call joins a comprehension on the spot. An assignment keeps one for later.
Candidate = Loop | ast.Call | ast.Assign
_CHECK = re.compile(r"is_tensor\(|isinstance\(.+, \(?([\w.]*Tensor|int)(, int)?(, float\))?\)")
JOINERS = {
    "torch.stack": "stack",
    "torch.cat": "cat",
    "torch.concat": "cat",
    "torch.tensor": "tensor",
    "torch.Tensor": "tensor",
    "torch.FloatTensor": "tensor",
    "torch.LongTensor": "tensor",
    "builtins.sum": "sum",
}


@dataclass
class Joined:
    """A list that the loop fills, and the one call that then turns it into a tensor."""

    name: str
    creation: ast.stmt | None  # Its `= []`.
    call: ast.Call
    undisturbed: bool  # Nothing between the loop and the call can write to a tensor.


@dataclass
class Region:
    node: Candidate
    statement: ast.stmt
    lists: list[Joined] = field(default_factory=list)
    counter: ast.Assign | None = None  # The `i = 0` before a counting `while`.
    results: list[str] = field(default_factory=list)  # Names that it binds and later code reads.


def candidates(module: Module) -> list[Candidate]:
    """Loops and joined comprehensions in functions, outer ones before those within them."""
    found: list[Candidate] = [*module.nodes(ast.For), *module.nodes(ast.While)]
    for kind in (ast.ListComp, ast.GeneratorExp):
        for comprehension in module.nodes(kind):
            call = module.parent(comprehension)
            if isinstance(call, ast.Call) and call.args[:1] == [comprehension]:
                found += [call] if module.qualified(call.func) in JOINERS else []
    named = (module.parent(comprehension) for comprehension in module.nodes(ast.ListComp))
    found += [
        node for node in named if isinstance(node, ast.Assign) and _is_joined_later(module, node)
    ]
    found = [node for node in found if module.function(node) and not _is_fallback(module, node)]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def _is_joined_later(module: Module, assignment: ast.Assign) -> bool:
    target, *others = assignment.targets
    definition = module.flow(assignment).definition_at.get(target)
    if definition is None or others or not module.function(assignment):
        return False
    parents = map(module.parent, module.uses(definition))
    return any(isinstance(p, ast.Call) and module.qualified(p.func) in JOINERS for p in parents)


def _is_fallback(module: Module, node: ast.AST) -> bool:
    """Whether the code is the `else` of a check that picks a fast path for tensors."""
    for outer in module.ancestors(node):
        if isinstance(outer, FunctionNode):
            break
        if (
            isinstance(outer, ast.If)
            and node in outer.orelse
            and _CHECK.search(ast.unparse(outer.test))
        ):
            return True
        node = outer
    return False


def region(module: Module, node: Candidate) -> Region:
    """Raises `Refusal` where the surroundings rule a rewrite out."""
    found = Region(node, module.statement(node))
    if not stands_alone(module.source, found.statement):
        raise Refusal("it shares its line with another statement", node)
    if _may_be_caught(module, found.statement):
        raise Refusal(
            "an error part of the way through is caught, and its results so far are used", node
        )
    if isinstance(node, ast.Call):
        _require_early(module, node, found.statement)
        return found
    if isinstance(node, ast.Assign):
        _add_joined(module, found, module.flow(node).definition_at[node.targets[0]], None, set())
        return found
    if node.orelse:
        raise Refusal("it has an `else` clause", node)
    inside = set(ast.walk(node))
    if isinstance(node, ast.While):
        found.counter = _counter_start(module, node)
    for name in (n for n in ast.walk(node) if isinstance(n, ast.Name)):
        definition = module.flow(node).definition_at.get(name)
        if definition is None:
            _add_list(module, found, name, inside)
        elif module.scope(name).owner(name.id).frame is not module.scope(node).frame:  # type: ignore[union-attr]
            raise Refusal(f"it sets `{name.id}`, which is not a local variable", name)
        elif name.id not in found.results and not inside.issuperset(module.uses(definition)):
            found.results.append(name.id)
    return found


def _may_be_caught(module: Module, statement: ast.AST) -> bool:
    for outer in module.ancestors(statement):
        if isinstance(outer, FunctionNode):
            break
        if isinstance(outer, ast.Try) and statement in outer.body:
            if not all(isinstance(handler.body[-1], ast.Raise) for handler in outer.handlers):
                return True
        elif isinstance(outer, ast.With) and any("suppress" in ast.unparse(i) for i in outer.items):
            return True
        statement = outer
    return False


def _require_early(module: Module, call: ast.Call, statement: ast.stmt) -> None:
    """New statements go before this one, so nothing in it may have to happen first."""
    simple = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
    if not isinstance(statement, simple) or call not in unconditional(statement):
        raise Refusal("it is part of a larger construct that decides whether it runs", call)
    around = set(module.ancestors(call))
    for node in ast.walk(statement):
        earlier = isinstance(node, ast.Call | ast.NamedExpr | ast.Await) and node not in around
        if earlier and module.source.span(node).start < module.source.span(call).start:  # type: ignore[arg-type]
            dotted = module.qualified(node.func) if isinstance(node, ast.Call) else None
            if not (dotted or "").startswith(("torch.", "builtins.", "math.")):
                raise Refusal(f"{quote(node)} has to run before it", call)


def _counter_start(module: Module, loop: ast.While) -> ast.Assign:
    block = module.block(loop)
    match loop.test, block[: block.index(loop)][-1:]:
        case ast.Compare(left=ast.Name(id=name)), [
            ast.Assign(targets=[ast.Name() as target]) as start
        ]:
            if target.id == name and stands_alone(module.source, start):
                return start
    raise Refusal("it does not count up from a start that is set just before it", loop)


def _add_list(module: Module, found: Region, name: ast.Name, inside: set[ast.AST]) -> None:
    if appended_value(module, name) is None or any(j.name == name.id for j in found.lists):
        return
    definitions = module.reaching(name)
    if all(definition and definition.node in inside for definition in definitions):
        return
    definition, block = definitions[0], module.block(found.statement)
    creation = _creation(module, definition) if len(definitions) == 1 else None
    if definition is None or creation not in block or creation is None:
        raise Refusal(f"it appends to `{name.id}`, which is not a new, empty list", name)
    _add_joined(module, found, definition, creation, inside)


def _add_joined(
    module: Module,
    found: Region,
    definition: Definition,
    creation: ast.stmt | None,
    inside: set[ast.AST],
) -> None:
    block, name = module.block(found.statement), definition.node
    assert isinstance(name, ast.Name)
    later = [use for use in module.uses(definition) if use not in inside]
    if any(module.reaching(use) != [definition] for use in later):
        raise Refusal(f"`{name.id}` may be another list where it is joined", name)
    call = module.parent(later[0]) if len(later) == 1 else None
    if not isinstance(call, ast.Call) or module.qualified(call.func) not in JOINERS:
        raise Refusal(f"`{name.id}` is used as a list, and not just joined into one tensor", name)
    if argument(call, 0, "tensors") is not later[0] or call not in _certain_after(found, block):
        raise Refusal(f"`{name.id}` is not always joined right after the loop", call)
    flow, start, end = (
        module.flow(call),
        module.source.span(found.statement).end,
        module.source.span(call).start,
    )
    options = (
        n
        for n in ast.walk(call)
        if isinstance(n, ast.Name) and n is not later[0] and n in flow.reads
    )
    if any(
        flow.reads[option] is not flow.version(option.id, found.statement) for option in options
    ):
        raise Refusal(f"{quote(call)} has an argument that is set after the loop starts", call)
    nodes = (
        node
        for statement in block
        for node in ast.walk(statement)
        if isinstance(node, ast.expr | ast.stmt)
    )
    between = [
        n
        for n in nodes
        if start <= module.source.span(n).start and module.source.span(n).end <= end
    ]
    if any(getattr(node, "attr", "") == "set_grad_enabled" for node in between):
        raise Refusal(f"gradients are switched on or off before `{name.id}` is joined", call)
    found.lists.append(
        Joined(name.id, creation, call, not any(_may_write(module, n) for n in between))
    )


def _may_write(module: Module, node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return "out" in [k.arg for k in node.keywords] or module.qualified(node.func) not in JOINERS
    is_store = isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(
        node.ctx, ast.Load
    )
    return is_store or isinstance(node, ast.AugAssign)


def _creation(module: Module, definition: Definition | None) -> ast.stmt | None:
    value = definition.assigned if definition else None
    if value is None or ast.unparse(value) not in ("[]", "list()"):
        return None
    statement = module.statement(value)
    single = len(getattr(statement, "targets", [None])) == 1
    return statement if single and stands_alone(module.source, statement) else None


def _certain_after(found: Region, block: list[ast.stmt]) -> Iterator[ast.AST]:
    for statement in block[block.index(found.statement) + 1 :]:
        if isinstance(
            statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
        ):
            yield from unconditional(statement)
        if any(isinstance(n, ast.Return | ast.Break | ast.Continue) for n in ast.walk(statement)):
            return
