"""The statements around a candidate that are rewritten with it. Imports no torch."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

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
_Simple = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr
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


def region(module: Module, node: Candidate) -> Region:
    """Raises `Refusal` where the surroundings rule a rewrite out."""
    found = Region(node, module.statement(node))
    if not stands_alone(module.source, found.statement):
        raise Refusal("it shares its line with another statement", node)
    if any(_catches(inner, outer) for inner, outer in blocks_around(module, node)):
        raise Refusal("an error on the way is caught, and the results so far may be used", node)
    if isinstance(node, ast.Call):
        _require_early(module, node, found.statement)
    elif isinstance(node, ast.Assign):
        definition = module.flow(node).definition_at[node.targets[0]]
        found.lists.append(_joined(module, node, definition, None))
    else:
        _add_variables(module, node, found)
    return found


def blocks_around(module: Module, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node on the way up to the function, with its parent."""
    for outer in module.ancestors(node):
        if isinstance(outer, FunctionNode):
            return
        yield node, outer
        node = outer


def _catches(inner: ast.AST, outer: ast.AST) -> bool:
    if isinstance(outer, ast.Try) and inner in outer.body:
        return not all(isinstance(handler.body[-1], ast.Raise) for handler in outer.handlers)
    return isinstance(outer, ast.With) and any("suppress" in ast.unparse(i) for i in outer.items)


def _require_early(module: Module, call: ast.Call, statement: ast.stmt) -> None:
    """New statements go before this one, so nothing in it may have to happen first."""
    if not isinstance(statement, _Simple) or call not in unconditional(statement):
        raise Refusal("it is part of a larger construct that decides whether it runs", call)
    for node in _between(module, [statement], 0, call):
        if isinstance(node, ast.Call | ast.NamedExpr | ast.Await):
            dotted = module.qualified(node.func) if isinstance(node, ast.Call) else None
            if not (dotted or "").startswith(("torch.", "builtins.", "math.")):
                raise Refusal(f"{quote(node)} has to run before it", call)


def _between(
    module: Module, block: list[ast.stmt], start: int, call: ast.Call
) -> Iterator[ast.AST]:
    """The code of a block that lies wholly between an offset and a call."""
    end = module.source.span(call).start
    for statement in block:
        for node in ast.walk(statement):
            span = module.source.span(node) if isinstance(node, ast.expr | ast.stmt) else None
            if span and start <= span.start and span.end <= end:
                yield node


def _add_variables(module: Module, loop: Loop, found: Region) -> None:
    if loop.orelse:
        raise Refusal("it has an `else` clause", loop)
    if isinstance(loop, ast.While):
        found.counter = _counter_start(module, loop)
    inside = set(ast.walk(loop))
    for name in (node for node in ast.walk(loop) if isinstance(node, ast.Name)):
        definition, scope = module.flow(loop).definition_at.get(name), module.scope(name)
        if definition is None:
            is_new = all(joined.name != name.id for joined in found.lists)
            if is_new and appended_value(module, name):
                found.lists += filter(None, [_filled_list(module, loop, name, inside)])
        elif name.id in scope.global_names | scope.nonlocal_names:
            raise Refusal(f"it sets `{name.id}`, which is not a local variable", name)
        elif name.id not in found.results and not inside.issuperset(module.uses(definition)):
            found.results.append(name.id)


def _counter_start(module: Module, loop: ast.While) -> ast.Assign:
    block = module.block(loop)
    match loop.test, block[: block.index(loop)]:
        case ast.Compare(left=ast.Name(id=name)), [*_, ast.Assign([ast.Name(id=set_)]) as start]:
            if set_ == name and stands_alone(module.source, start):
                return start
    raise Refusal("it does not count up from a start that is set just before it", loop)


def _filled_list(module: Module, loop: Loop, name: ast.Name, inside: set[ast.AST]) -> Joined | None:
    """None for a list that is made within the loop."""
    definition, *others = definitions = module.reaching(name)
    if all(found and found.node in inside for found in definitions):
        return None
    value = definition.assigned if definition and not others else None
    if definition and value and ast.unparse(value) in ("[]", "list()"):
        creation = module.statement(value)
        has_one_name = not isinstance(creation, ast.Assign) or len(creation.targets) == 1
        if (
            has_one_name
            and creation in module.block(loop)
            and stands_alone(module.source, creation)
        ):
            return _joined(module, loop, definition, creation)
    raise Refusal(f"it appends to `{name.id}`, which is not a new, empty list", name)


def _joined(
    module: Module, filler: ast.stmt, definition: Definition, creation: ast.stmt | None
) -> Joined:
    """The one call that a list goes to, which has to be movable up to where the list is filled."""
    name, block, flow = definition.name, module.block(filler), module.flow(filler)
    inside = set(ast.walk(filler))
    later = [use for use in module.uses(definition) if use not in inside]
    call = module.parent(later[0]) if len(later) == 1 else None
    if not isinstance(call, ast.Call) or module.qualified(call.func) not in JOINERS:
        raise Refusal(f"`{name}` is used as a list, and not just joined into one tensor", filler)
    is_certain = module.reaching(later[0]) == [definition] and call in _certain_after(block, filler)
    if call.args[:1] != later or not is_certain:
        raise Refusal(f"`{name}` is not always joined after the loop", call)
    options = (n for n in ast.walk(call) if isinstance(n, ast.Name) and n not in later)
    if any(flow.reads.get(option) is not flow.version(option.id, filler) for option in options):
        raise Refusal(f"{quote(call)} has an argument that is set after the loop starts", call)
    between = list(_between(module, block, module.source.span(filler).end, call))
    if any(isinstance(n, ast.Attribute) and n.attr == "set_grad_enabled" for n in between):
        raise Refusal(f"gradients are switched on or off before `{name}` is joined", call)
    undisturbed = not any(_may_write(module, node) for node in between)
    arguments = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    if not undisturbed and not all(
        isinstance(a, ast.Name) or module.qualified(a) or _is_literal(a) for a in arguments
    ):
        raise Refusal(f"{quote(call)} has an argument that may change after the loop", call)
    return Joined(name, creation, call, undisturbed)


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _may_write(module: Module, node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return "out" in [k.arg for k in node.keywords] or module.qualified(node.func) not in JOINERS
    if isinstance(node, ast.Subscript | ast.Attribute):
        return not isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.AugAssign)


def _certain_after(block: list[ast.stmt], first: ast.stmt) -> Iterator[ast.AST]:
    for statement in block[block.index(first) + 1 :]:
        if isinstance(statement, _Simple):
            yield from unconditional(statement)
        if any(isinstance(n, ast.Return | ast.Break | ast.Continue) for n in ast.walk(statement)):
            return
