"""For both replica rules: a container becomes a property, so each replica fills its own."""

from __future__ import annotations

import ast
import itertools

from codemods._replicas.closures import take_self
from codemods._replicas.findings import Rewrite
from rewriter.analysis.replicas.containers import (
    Container,
    LateRegistration,
    late_registration,
    leaves_of,
    only_reads,
    registered_as,
    registration,
    varies_with_loops,
)
from rewriter.analysis.replicas.members import Unfixable, self_attribute, value_of
from rewriter.analysis.replicas.names import Names
from rewriter.analysis.replicas.targets import Kind
from rewriter.analysis.replicas.uses import Use, pickles_models
from rewriter.source.branches import (
    edited,
    has_multiline_string,
    indented,
    insert_after,
    insert_before,
    lifted,
    quoted,
    remove,
    replace_simple,
    retarget,
)
from rewriter.source.edits import Edit
from rewriter.source.statements import stands_alone

# How an element is kept, and the expression that turns `{0}` back into it.
_NAME = "getattr(self, {0})"
_FUNCTION = "{0}.__get__(self)"
_PLAIN = "{0}"


class AsProperty:
    """The rewrite of one container. Raises `Unfixable`."""

    def __init__(self, container: Container, uses: list[Use]) -> None:
        self._container, self._uses, self._names = container, uses, Names(container.members)
        self._targets, self._members = container.targets, container.members
        self._module, self._source = self._members.module, self._members.module.source
        self._name, self._store = container.name, container.stores[0]
        self._value = value_of(self._store)
        self._adds_state = True
        self.edits: list[Edit] = []

    def rewrite(self) -> Rewrite:
        container = self._container
        late = None if container.methods or container.children else late_registration(container)
        self._check_uses(late)
        if late:
            result = self._after_registration(late)
        elif self._is_constant() and not (
            isinstance(self._value, ast.ListComp | ast.DictComp) and self._has_names()
        ):
            result = self._moved()
        else:
            result = self._recorded()
        body = indented([f"return {result[0]}", *result[1:]])
        lines = ["", "@property", f"def {self._name}(self):", *body]
        self.edits.append(insert_after(self._source, self._store.method.node, lines))
        stale = self._adds_state and pickles_models(self._members)
        caveat = "whole models that were pickled before would no longer run"
        return Rewrite(self.edits, caveat if stale else None)

    def _check_uses(self, late: LateRegistration | None) -> None:
        container, members = self._container, self._members
        if len(container.shapes) > 1:
            raise Unfixable("it is not always the same kind of container")
        if members.methods(self._name) or members.class_variables(self._name):
            raise Unfixable("the class has a method or variable of the same name")
        if any(s.method.receiver and s.method.receiver.arg != "self" for s in container.stores):
            raise Unfixable("the class has another name for `self`")
        values = [value_of(store) for store in container.stores]
        ours = {*container.writes, *(store.node for store in container.stores)}
        for use in self._uses:
            if use.node not in ours and not only_reads(use.module, use.node):
                raise Unfixable(f"{use.place} may change it, or needs the object itself")
        for read in container.locals:
            parent = self._module.parent(read)
            counted = isinstance(parent, ast.Call) and ast.unparse(parent.func) == "len"
            if (
                read not in (*ours, *values)
                and not counted
                and not (late and only_reads(self._module, read))
            ):
                raise Unfixable(f"it is built in `{read.id}`, which has other uses")
        for store in container.stores:
            statement = self._module.statement(store.node)
            if (
                getattr(statement, "value", None) is not value_of(store)
                or len(getattr(statement, "targets", [])) > 1
            ):
                raise Unfixable("it is assigned together with something else")
        if any(not members.builds(store.method) for store in members.stores("")):
            raise Unfixable("the class sets attributes by computed names after construction")

    def _is_constant(self) -> bool:
        """Whether evaluating its one assignment again, at any time, gives the same elements."""
        container = self._container
        if len(container.stores) > 1 or container.writes or container.locals or self._value is None:
            return False
        statement = self._module.statement(self._store.node)
        in_loop = any(isinstance(n, ast.For | ast.While) for n in self._module.ancestors(statement))
        if (
            in_loop
            or has_multiline_string(statement)
            or not self._members.builds(self._store.method)
        ):
            return False
        return self._is_repeatable(self._value) and all(
            self._targets.spell(name) or self._targets.is_settled(name, statement)
            for name in self._targets.captured(self._value)
        )

    def _is_repeatable(self, node: ast.AST) -> bool:
        match node:
            case ast.Lambda():
                return all(
                    self._is_repeatable(d)
                    for d in (*node.args.defaults, *node.args.kw_defaults)
                    if d
                )
            case ast.Name():
                return self._targets.closures(node) == []
            case ast.Attribute() | ast.Subscript() if self._targets.spell(node):
                return True
            case ast.Attribute() | ast.Subscript():
                return False
            case ast.comprehension(iter=over) if not isinstance(
                over, ast.Call | ast.Tuple | ast.List
            ):
                return False
            case ast.Call(func=function):
                known = (
                    "builtins.range",
                    "builtins.dict",
                    "builtins.tuple",
                    "builtins.list",
                    "functools.partial",
                    "collections.OrderedDict",
                )
                if self._module.qualified(function) not in known:
                    return False
        return all(self._is_repeatable(child) for child in ast.iter_child_nodes(node))

    def _moved(self) -> list[str]:
        """The property evaluates what was assigned."""
        source, value = self._source, self._value
        assert value is not None
        statement = self._module.statement(self._store.node)
        saved: dict[str, str] = {}
        edits = []
        for name in self._targets.captured(value):
            if not (text := self._targets.spell(name)):
                if name.id not in saved:
                    saved[name.id] = f"self.{self._names.fresh(self._name, name.id)}"
                text = saved[name.id]
            edits.append(Edit(source.span(name), text))
        self._adds_state = bool(saved)
        lines = [f"{attribute} = {name}" for name, attribute in saved.items()]
        block, moved = self._module.block(statement), source.span(value)
        self.edits.append(
            replace_simple(source, statement, lines)
            if lines
            else remove(source, statement, block, moved)
        )
        text = edited(source, moved, edits)
        bare = isinstance(value, ast.Tuple) and "\n" in text and not text.startswith("(")
        return lifted(f"({text})" if bare else text, source.indent(statement.lineno))

    def _has_names(self) -> bool:
        return all(self._name_of(leaf) for leaf in self._container.leaves)

    def _name_of(self, leaf: ast.expr) -> str | None:
        """An expression for the name under which `getattr(self, ...)` finds an element."""
        source, targets = self._source, self._targets
        target = targets.of(leaf)
        if call := registration(self._members, leaf):
            registered = registered_as(self._module, call)
            return (
                self._same_name(registered[0], leaf) if registered else source.segment(call.args[1])
            )
        if target.kind is Kind.LOOKUP and isinstance(leaf, ast.Call) and len(leaf.args) == 2:
            return source.segment(leaf.args[1]) if targets.spell(leaf.args[0]) == "self" else None
        path = targets.spell(leaf) or ""
        name = path.removeprefix("self.")
        return (
            quoted(source, name)
            if path != name and name.isidentifier() and not name.startswith("__")
            else None
        )

    def _same_name(self, name: ast.expr, at: ast.expr) -> str:
        """The text of a computed name, which must give the same string at a second place."""
        flow = self._module.flow(at)
        for node in ast.walk(name):
            match node:
                case ast.Name(id=variable):
                    same = flow.version(variable, node) is flow.version(variable, at)
                case ast.Call(func=ast.Name(id=how) | ast.Attribute(attr=how)):
                    same = how in ("str", "format", "lower", "replace") or (
                        how == "len" and name.lineno <= at.lineno
                    )
                case ast.Attribute() if self_attribute(self._module, node):
                    same = node.attr == self._name or len(self._members.stores(node.attr)) == 1
                case _:
                    same = not isinstance(node, ast.NamedExpr)
            if not same:
                raise Unfixable("the name under which an element is registered cannot be repeated")
        if not varies_with_loops(self._module, name):
            raise Unfixable("several elements are registered under one name")
        return self._source.segment(name)

    def _recorded(self) -> list[str]:
        """The container is built as before, but of names, which the property looks up."""
        container, source = self._container, self._source
        rows = [
            element.elts if isinstance(element, ast.Tuple) else [element]
            for element in container.elements
        ]
        widths = {
            len(row) if isinstance(e, ast.Tuple) else 0
            for row, e in zip(rows, container.elements, strict=True)
        }
        if len(widths) > 1:
            raise Unfixable("its elements do not all have one form")
        columns = [self._encode(column) for column in zip(*rows, strict=True)]
        word = "name" if set(columns) == {_NAME} else "entry"
        variables = [word] if widths == {0} else [f"{word}_{n + 1}" for n in range(len(columns))]
        parts = [form.format(variable) for form, variable in zip(columns, variables, strict=True)]
        pattern, element = variables[0], parts[0]
        if widths != {0}:
            comma = "," * (len(parts) == 1)
            pattern, element = f"({', '.join(variables)}{comma})", f"({', '.join(parts)}{comma})"
        kept = f"self.{self._names.fresh(self._name, 'names' if word == 'name' else 'entries')}"
        for node in (*(store.node for store in container.stores), *container.writes):
            if self_attribute(self._module, node):
                self.edits.append(retarget(source, self._module.statement(node), node, kept))
        if any(source.comments(edit.span) for edit in self.edits):
            raise Unfixable("a comment in it would be lost")
        return self._rebuilt(element, pattern, kept)

    def _rebuilt(self, element: str, pattern: str, kept: str) -> list[str]:
        if "dict" in self._container.shapes:
            opening, inside, closing = (
                "{",
                [f"key: {element}", f"for key, {pattern} in {kept}.items()"],
                "}",
            )
        else:
            opening, closing = ("tuple(", ")") if "tuple" in self._container.shapes else ("[", "]")
            inside = [element, f"for {pattern} in {kept}"]
        line = opening + " ".join(inside) + closing
        return [line] if len(line) <= 85 else [opening, *indented(inside), closing]

    def _encode(self, column: tuple[ast.expr, ...]) -> str:
        """Edit the elements at one position, and give the expression that restores them."""
        source, targets = self._source, self._targets
        forms = set()
        leaves = [leaf for element in column for leaf in leaves_of(element)]
        nested = any(
            isinstance(n, ast.List | ast.Dict | ast.Tuple)
            for leaf in leaves
            for n in self._between(leaf, column)
        )
        rebinds = any(targets.closures(leaf) and targets.of(leaf).bound for leaf in leaves)
        for leaf in leaves:
            closure = targets.closures(leaf)
            if name := self._name_of(leaf):
                self.edits.append(Edit(source.span(leaf), name))
                forms.add(_NAME)
            elif closure and rebinds:
                self.edits += take_self(targets, leaf)
                forms.add(_FUNCTION)
            elif targets.of(leaf).bound or targets.is_state(leaf):
                raise Unfixable(f"`{ast.unparse(leaf)[:40]}` has no name of its own on the module")
            else:
                forms.add(_PLAIN)
        ambiguous = _NAME in forms and any(
            isinstance(leaf, ast.JoinedStr) or isinstance(getattr(leaf, "value", None), str)
            for leaf in leaves
        )
        if forms >= {_FUNCTION, _PLAIN} or ambiguous or (nested and forms != {_PLAIN}):
            raise Unfixable("its elements could not be told apart afterwards")
        if len(forms) == 1:
            return forms.pop()
        return f"{_NAME} if isinstance({{0}}, str) else {(forms - {_NAME}).pop()}"

    def _between(self, leaf: ast.expr, elements: tuple[ast.expr, ...]) -> list[ast.AST]:
        """The nodes from a leaf up to its element."""
        path = [leaf, *self._module.ancestors(leaf)]
        return path[: next(n for n, node in enumerate(path) if node in elements) + 1]

    def _after_registration(self, late: LateRegistration) -> list[str]:
        """The container becomes a variable, and the property reads the registered children."""
        module, source, container = self._module, self._source, self._container
        function, statement = self._store.method.node, self._module.statement(self._store.node)
        end = source.span(late.statement).end
        if len(container.stores) > 1 or late.statement not in module.block(statement):
            raise Unfixable("it is not registered on every path")
        if any(
            module.function(write) is not function or source.span(write).start > end
            for write in container.writes
        ):
            raise Unfixable("it grows after its elements were registered")
        early = [
            n
            for n in ast.walk(function)
            if isinstance(n, ast.Attribute)
            and self_attribute(module, n)
            and source.span(n).start < end
        ]
        helpers = [
            n.attr for n in early if n.lineno > statement.lineno and self._members.methods(n.attr)
        ]
        if self._name in self._members.reachable(helpers):
            raise Unfixable("a method reads it before its elements are registered")
        mentions = [node for node in early if node.attr == self._name]
        if any(module.function(node) is not function for node in mentions):
            raise Unfixable("a nested function reads it")
        if isinstance(self._value, ast.Name) and len(mentions) == 1:
            self.edits.append(remove(source, statement, module.block(statement)))
        else:
            taken, stem = module.visible_names(statement), self._name.strip("_")
            variable = next(v for n in itertools.count() if (v := stem + "_" * n) not in taken)
            self.edits += [Edit(source.span(node), variable) for node in mentions]
        shape = next(iter(container.shapes))
        if isinstance(late.statement, ast.Assign):
            holder = late.statement.targets[0]
            assert isinstance(holder, ast.Attribute)
            self._targets.require_fixed(holder)
            self._targets.require_complete(holder)
            self._adds_state = False
            return [f"{shape}(self.{holder.attr}{'.items()' if shape == 'dict' else ''})"]
        return self._named_in_loop(late, late.statement)

    def _named_in_loop(self, late: LateRegistration, loop: ast.For) -> list[str]:
        source, step = self._source, self._module.statement(late.call)
        exits = any(isinstance(n, ast.Break | ast.Continue | ast.Return) for n in ast.walk(loop))
        registered = registered_as(self._module, late.call)
        assert registered is not None and isinstance(loop.target, ast.Tuple)
        if (
            exits
            or not stands_alone(source, step)
            or any(self_attribute(self._module, n) == self._name for n in ast.walk(registered[0]))
        ):
            raise Unfixable("the loop that registers its elements cannot be followed")
        name = self._same_name(registered[0], registered[1])
        kept = f"self.{self._names.fresh(self._name, 'names')}"
        is_dict = "dict" in self._container.shapes
        record = (
            f"{kept}[{source.segment(loop.target.elts[0])}] = {name}"
            if is_dict
            else f"{kept}.append({name})"
        )
        self.edits.append(insert_before(source, loop, [f"{kept} = {'{}' if is_dict else '[]'}"]))
        self.edits.append(insert_before(source, step, [record]))
        return self._rebuilt(_NAME.format("name"), "name", kept)
