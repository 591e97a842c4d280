"""A container becomes a property, so that each replica fills its own."""

from __future__ import annotations

import ast
import itertools

from codemods._replicas.entries import NAME, has_names, keep_entries, rebuilt
from codemods._replicas.findings import Rewrite
from rewriter.analysis.replicas.containers import Container, only_reads
from rewriter.analysis.replicas.members import Unfixable, self_attribute, value_of
from rewriter.analysis.replicas.names import Names
from rewriter.analysis.replicas.targets import Targets
from rewriter.analysis.replicas.uses import Use, pickles_models
from rewriter.source.branches import (
    edited,
    has_multiline_string,
    indented,
    insert_after,
    insert_before,
    lifted,
    remove,
    replace_simple,
)
from rewriter.source.edits import Edit
from rewriter.source.text import Span

_REPEATABLE_CALLS = {
    *(f"builtins.{name}" for name in ("dict", "list", "range", "tuple")),
    "collections.OrderedDict",
    "functools.partial",
}


def as_property(container: Container, uses: list[Use]) -> Rewrite:
    """Raises `Unfixable`."""
    members, store, names = container.members, container.stores[0], Names(container.members)
    is_late = not container.methods and not container.has_children
    _check_uses(container, uses, is_late)
    value = value_of(store)
    # A comprehension of names reads better than one whose every input has to be kept.
    prefers_names = isinstance(value, ast.ListComp | ast.DictComp) and has_names(container)
    if is_late:
        edits, (first, *rest) = _from_children(container, names)
    elif value and not prefers_names and _is_constant(container, value):
        edits, (first, *rest) = _moved(container, value, names)
    else:
        edits, (first, *rest) = keep_entries(container, names)
    lines = ["", "@property", f"def {container.name}(self):", *indented([f"return {first}", *rest])]
    edits.append(insert_after(members.module.source, store.method.node, lines))
    is_stale = names.given and pickles_models(members)
    return Rewrite(
        edits, "whole models that were pickled before no longer run" if is_stale else None
    )


def _check_uses(container: Container, uses: list[Use], is_late: bool) -> None:
    members, module, name = container.members, container.members.module, container.name
    if len(container.shapes) > 1:
        raise Unfixable("it is not always the same kind of container")
    if members.methods(name) or members.class_variables(name):
        raise Unfixable("the class has a method or variable of the same name")
    if any(not members.builds(store.method) for store in members.stores("")):
        raise Unfixable("the class sets attributes by computed names after construction")
    members.require_usual_self()
    for store in container.stores:
        statement = module.statement(store.node)
        if module.parent(store.node) is not statement or len(getattr(statement, "targets", ())) > 1:
            raise Unfixable("it is assigned together with something else")
    ours = {*container.writes, *(store.node for store in container.stores)}
    for use in uses:
        if use.node not in ours and not only_reads(use.module, use.node):
            raise Unfixable(f"{use.place} may change it, or needs the object itself")
    for read in container.reads:
        # The variable will hold names, unless the layers are registered from it.
        is_counted = ast.unparse(module.parent(read)).startswith("len(")
        if isinstance(read, ast.Name) and not (
            is_counted or (is_late and only_reads(module, read))
        ):
            raise Unfixable(f"it is built in `{read.id}`, which has other uses")


def _is_constant(container: Container, value: ast.expr) -> bool:
    """Whether evaluating its one assignment again, at any time, gives the same elements."""
    targets, module = container.targets, container.members.module
    if len(container.stores) > 1 or container.writes or isinstance(value, ast.Name):
        return False
    if has_multiline_string(value) or not container.members.builds(container.stores[0].method):
        return False
    return _is_repeatable(targets, value) and all(
        targets.spell(name) or targets.is_settled(name, module.statement(value))
        for name in targets.captured(value)
    )


def _is_repeatable(targets: Targets, node: ast.AST) -> bool:
    match node:
        case ast.Lambda():
            return _is_repeatable(targets, node.args)
        case ast.Name():
            return not targets.closures(node)
        case ast.Attribute() | ast.Subscript():
            return targets.spell(node) is not None
        case ast.comprehension() if not isinstance(node.iter, ast.Call | ast.Tuple | ast.List):
            return False
        case ast.Call() if targets.module.qualified(node.func) not in _REPEATABLE_CALLS:
            return False
    return all(_is_repeatable(targets, child) for child in ast.iter_child_nodes(node))


def _moved(container: Container, value: ast.expr, names: Names) -> tuple[list[Edit], list[str]]:
    """The property evaluates what was assigned, and attributes keep the variables that it read."""
    targets, module = container.targets, container.members.module
    source, statement = module.source, module.statement(value)
    captured = targets.captured(value)
    plain = dict.fromkeys(name.id for name in captured if not targets.spell(name))
    saved = {name: f"self.{names.fresh(container.name, name)}" for name in plain}
    renames = [Edit(source.span(name), targets.spell(name) or saved[name.id]) for name in captured]
    if saved:
        edit = replace_simple(
            source, statement, [f"{kept} = {name}" for name, kept in saved.items()]
        )
    else:
        edit = remove(source, statement, module.block(statement), source.span(value))
    text = edited(source, source.span(value), renames)
    is_bare = isinstance(value, ast.Tuple) and "\n" in text and not text.startswith("(")
    return [edit], lifted(f"({text})" if is_bare else text, source.indent(statement.lineno))


def _from_children(container: Container, names: Names) -> tuple[list[Edit], list[str]]:
    """The container becomes a variable, and the property reads the registered children."""
    module, (shape,) = container.members.module, container.shapes
    if holder := container.holder:
        container.targets.require_fixed(holder)
        container.targets.require_complete(holder)
        edits = _as_variable(container, module.statement(holder))
        return edits, [f"{shape}(self.{holder.attr}{'.items()' if shape == 'dict' else ''})"]
    source, registrations = module.source, container.registrations
    kept = f"self.{names.fresh(container.name, 'names')}"
    block = module.block(module.statement(container.stores[0].node))
    places = [n for r in registrations for n in (r.statement, *module.ancestors(r.statement))]
    steps = [statement for statement in block if statement in places]
    if not steps or any((r.key is None) == (shape == "dict") for r in registrations):
        raise Unfixable("its elements are not registered on every path")
    edits = _as_variable(container, steps[-1])
    before = {steps[0]: [f"{kept} = {'{}' if shape == 'dict' else '[]'}"]}
    for registration in registrations:
        name = edited(source, registration.name_span(container.members, registration.value), edits)
        key = registration.key and source.segment(registration.key)
        record = f"{kept}[{key}] = {name}" if key else f"{kept}.append({name})"
        before.setdefault(registration.statement, []).append(record)
    edits += [insert_before(source, statement, lines) for statement, lines in before.items()]
    return edits, rebuilt(shape, NAME.format("name"), "name", kept)


def _as_variable(container: Container, last: ast.stmt) -> list[Edit]:
    """Edits after which the constructor keeps the container in a variable, up to a statement."""
    members, module = container.members, container.members.module
    source, store = module.source, container.stores[0]
    function, statement = store.method.node, module.statement(store.node)
    if len(container.stores) > 1 or last not in module.block(statement):
        raise Unfixable("its elements are not registered on every path")
    until = Span(source.span(function).start, source.span(last).end)
    if any(not until.start < source.span(write).start < until.end for write in container.writes):
        raise Unfixable("it grows after its elements were registered")
    attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    early = [
        n for n in attributes if self_attribute(module, n) and source.span(n).start < until.end
    ]
    helpers = [n.attr for n in early if n.lineno > statement.lineno and members.methods(n.attr)]
    mentions = [node for node in early if node.attr == container.name]
    is_captured = any(module.function(node) is not function for node in mentions)
    if is_captured or container.name in members.reachable(helpers):
        raise Unfixable("another function reads it before its elements are registered")
    if isinstance(value_of(store), ast.Name) and len(mentions) == 1:
        return [remove(source, statement, module.block(statement))]
    taken, stem = module.visible_names(statement), container.name.strip("_")
    variable = next(name for n in itertools.count() if (name := stem + "_" * n) not in taken)
    return [Edit(source.span(node), variable) for node in mentions]
