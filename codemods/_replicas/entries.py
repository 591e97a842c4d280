"""A container is built as before, but of entries that are bound to no module: as a rule, names."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from codemods._replicas.closures import take_self
from rewriter.analysis.replicas.containers import Container, leaves_of
from rewriter.analysis.replicas.members import Unfixable, value_of
from rewriter.analysis.replicas.names import Names
from rewriter.analysis.replicas.registrations import looked_up_name, registration_of
from rewriter.analysis.replicas.targets import Kind, Targets
from rewriter.source.branches import indented, quoted, retarget
from rewriter.source.edits import Edit

# The kinds of entry, each as the expression that turns `{0}` back into the element.
NAME = "getattr(self, {0})"
_FUNCTION = "{0}.__get__(self)"
_PLAIN = "{0}"
_MAX_EXPRESSION = 85


def has_names(container: Container) -> bool:
    return all(_name_of(container.targets, leaf) for leaf in container.leaves)


def keep_entries(container: Container, names: Names) -> tuple[list[Edit], list[str]]:
    """The edits, and the lines of an expression that gives the container of before."""
    module, source = container.members.module, container.members.module.source
    rows = [e.elts if isinstance(e, ast.Tuple) else [e] for e in container.elements]
    are_tuples = {isinstance(element, ast.Tuple) for element in container.elements}
    if len(are_tuples) > 1 or len(set(map(len, rows))) > 1:
        raise Unfixable("its elements do not all have one form")
    edits: list[Edit] = []
    forms = [_encode(container.targets, column, edits) for column in zip(*rows, strict=True)]
    word, plural = ("name", "names") if set(forms) == {NAME} else ("entry", "entries")
    pattern, element = word, forms[0].format(word)
    if are_tuples == {True}:
        variables = [f"{word}_{number}" for number, _ in enumerate(forms, 1)]
        pattern, element = _tuple(variables), _tuple(list(map(str.format, forms, variables)))
    kept = f"self.{names.fresh(container.name, plural)}"
    reads = [*container.reads, *map(value_of, container.stores)]
    changed = (n for n in container.mentions if isinstance(n, ast.Attribute) and n not in reads)
    edits += [retarget(source, module.statement(node), node, kept) for node in changed]
    if any(source.comments(edit.span) for edit in edits):
        raise Unfixable("a comment in it would be lost")
    return edits, rebuilt(next(iter(container.shapes)), element, pattern, kept)


def rebuilt(shape: str | None, element: str, pattern: str, entries: str) -> list[str]:
    """The lines of a comprehension over the entries."""
    opening, closing = {"dict": ("{", "}"), "tuple": ("tuple(", ")")}.get(shape or "", ("[", "]"))
    parts = [element, f"for {pattern} in {entries}"]
    if shape == "dict":
        parts = [f"key: {element}", f"for key, {pattern} in {entries}.items()"]
    line = opening + " ".join(parts) + closing
    return [line] if len(line) <= _MAX_EXPRESSION else [opening, *indented(parts), closing]


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _encode(targets: Targets, column: Sequence[ast.expr], edits: list[Edit]) -> str:
    """Add edits for the elements at one position, and give the expression that restores them."""
    module, forms = targets.module, set()
    leaves = [leaf for element in column for leaf in leaves_of(element)]
    has_closures = any(targets.closures(leaf) and targets.of(leaf).bound for leaf in leaves)
    for leaf in leaves:
        if name := _name_of(targets, leaf):
            edits.append(Edit(module.source.span(leaf), name))
            forms.add(NAME)
        elif has_closures and targets.closures(leaf):
            edits += take_self(targets, leaf)
            forms.add(_FUNCTION)
        elif targets.of(leaf).bound or targets.is_state(leaf):
            raise Unfixable(f"`{ast.unparse(leaf)[:40]}` has no name of its own on the module")
        else:
            forms.add(_PLAIN)
    if forms == {_PLAIN}:
        return _PLAIN
    is_nested = any(map(_is_display, column))
    has_text = any(
        isinstance(leaf, ast.JoinedStr) or isinstance(getattr(leaf, "value", None), str)
        for leaf in leaves
    )
    if is_nested or has_text or forms >= {_FUNCTION, _PLAIN}:
        raise Unfixable("its elements could not be told apart afterwards")
    if len(forms) == 1:
        return forms.pop()
    return f"{NAME} if isinstance({{0}}, str) else {(forms - {NAME}).pop()}"


def _is_display(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_display(node.body) or _is_display(node.orelse)
    return isinstance(node, ast.Dict | ast.List | ast.Tuple)


def _name_of(targets: Targets, leaf: ast.expr) -> str | None:
    """An expression for the name under which `getattr(self, ...)` finds an element."""
    source = targets.module.source
    if registration := registration_of(targets.members, leaf):
        return source.slice(registration.name_span(targets.members, leaf))
    match leaf:
        case ast.Call(args=[ast.Name(id="self"), name]):
            is_lookup = (
                looked_up_name(targets.members, leaf) or targets.of(leaf).kind is Kind.LOOKUP
            )
            return source.segment(name) if is_lookup else None
    owner, _, attribute = (targets.spell(leaf) or "").partition(".")
    is_own = owner == "self" and attribute.isidentifier() and not attribute.startswith("__")
    return quoted(source, attribute) if is_own else None
