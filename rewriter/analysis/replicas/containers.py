"""Plain lists, tuples and dicts on a module: what goes into them, and what is done with them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from rewriter.analysis.classes import Class, Store, method_of
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    assigned,
    call_of,
    first_binding,
    local_definitions,
    value_of,
)
from rewriter.analysis.replicas.registrations import (
    HOLDERS,
    Registration,
    holder_of,
    looked_up_name,
    registration_after,
    registration_in_loop,
    registration_of,
)
from rewriter.analysis.replicas.targets import Targets
from rewriter.analysis.replicas.uses import is_condition

_SHAPES = {
    "builtins.list": "list",
    "builtins.tuple": "tuple",
    "builtins.dict": "dict",
    "collections.OrderedDict": "dict",
}
_READING_METHODS = {"copy", "count", "get", "index", "items", "keys", "values"}
_READING_FUNCTIONS = "chain dict enumerate iter join len list map reduce reversed sorted tuple zip"


@dataclass
class Container:
    """One attribute, as the methods of one class fill it."""

    targets: Targets
    name: str
    stores: list[Store]
    shapes: set[str | None] = field(default_factory=set)  # "list", "tuple" or "dict"
    elements: list[ast.expr] = field(default_factory=list)
    # Where the class names it, or a variable that it was built in.
    mentions: list[ast.expr] = field(default_factory=list)
    writes: list[ast.expr] = field(default_factory=list)  # The mentions that add elements.
    starts_empty: bool = True

    @property
    def members(self) -> Members:
        return self.targets.members

    @property
    def leaves(self) -> list[ast.expr]:
        return [leaf for element in self.elements for leaf in leaves_of(element)]

    @property
    def reads(self) -> list[ast.expr]:
        """The mentions that do not make or fill it."""
        making = [node for store in self.stores for node in (store.node, value_of(store))]
        return [node for node in self.mentions if node not in (*making, *self.writes)]

    @cached_property
    def methods(self) -> list[ast.expr]:
        """The leaves that are callables bound to the module."""
        return [leaf for leaf in self.leaves if self.targets.of(leaf).bound]

    @cached_property
    def has_children(self) -> bool:
        """Whether some leaf is known, where it goes in, to be registered as well."""
        members = self.members
        return any(
            self.targets.is_state(leaf)
            or registration_of(members, leaf)
            or looked_up_name(members, leaf)
            for leaf in self.leaves
        )

    @cached_property
    def holder(self) -> ast.Attribute | None:
        """The attribute of a `ModuleList` or its like that is made from the whole container."""
        return next(
            filter(None, (holder_of(self.members.module, read) for read in self.reads)), None
        )

    @cached_property
    def registrations(self) -> list[Registration]:
        """Statements that between them register all the elements, in order, once they are in."""
        module = self.members.module
        if found := next(
            filter(None, (registration_in_loop(module, read) for read in self.reads)), None
        ):
            return [found]
        each = [registration_after(module, write, len(self.writes) == 1) for write in self.writes]
        return list(filter(None, each)) if self.starts_empty and all(each) else []

    @property
    def is_registered(self) -> bool:
        return bool(self.has_children or self.holder or self.registrations)

    @property
    def layers(self) -> list[ast.expr]:
        """The leaves that are layers or parameters, registered or not."""
        holds = partial(self.members.holds, self.members.module)
        return [leaf for leaf in self.leaves if holds(leaf) is Holds.REGISTERED]

    @property
    def is_scratch(self) -> bool:
        """Whether it is filled while `forward` runs, and so holds results and not parts."""
        places = (*(store.node for store in self.stores), *self.writes)
        functions = filter(None, map(self.members.module.function, places))
        return any(function.name in self.members.forward_path for function in functions)

    @property
    def is_handed_on(self) -> bool:
        """Whether a constructor does more with it or its layers, and so may register them."""
        members, module = self.members, self.members.module
        methods = (method_of(module, module.scope(read).frame.node) for read in self.reads)
        variables = (d for layer in self.layers for d in local_definitions(module, layer))
        return (
            bool(members.stores(""))
            or any(method and members.builds(method) for method in methods)
            or any(len(module.uses(variable)) > 1 for variable in variables)
        )


def containers(cls: Class) -> Iterator[Container]:
    """The containers of a class that hold something of which replicas need their own."""
    nearby = Targets(Members(cls, cls.lineage))
    for name in filter(None, cls.stores):
        found = _collect(nearby, name)
        if found.elements and (found.layers or found.is_registered or found.methods):
            yield _collect(Targets(Members(cls, cls.family())), name)


def _collect(targets: Targets, name: str) -> Container:
    module, cls = targets.module, targets.members.cls
    stores = [s for s in cls.stores[name] if not isinstance(module.parent(s.node), ast.AugAssign)]
    container = Container(targets, name, stores)
    for value in map(value_of, stores):
        variable = first_binding(module, value)
        shape, elements = contents(module, variable.assigned if variable else value)
        container.shapes.add(shape)
        container.elements += elements
        if variable and shape:
            names = (
                n for n in ast.walk(module.scope(variable.node).node) if isinstance(n, ast.Name)
            )
            container.mentions += [
                n for n in names if n.id == variable.name and n is not variable.node
            ]
    container.starts_empty = not container.elements
    if any(container.shapes):
        container.mentions += [n for user, n in targets.members.mentions(name) if user.owner == cls]
    for mention in container.mentions:
        if (added := added_by(module, mention)) is not None:
            container.writes.append(mention)
            container.elements += added
    container.elements = _through_tables(module, container.elements)
    return container


def _through_tables(module: Module, elements: list[ast.expr]) -> list[ast.expr]:
    """Put the values of a local dict in place of `table[key]`, where it serves nothing else."""
    found = []
    for element in elements:
        table = first_binding(module, element.value) if isinstance(element, ast.Subscript) else None
        shape, values = contents(module, table.assigned) if table else (None, [])
        uses = (module.parent(use) for use in module.uses(table)) if table else ()
        is_private = all(use in elements or isinstance(use, ast.Compare) for use in uses)
        found += values if shape == "dict" and is_private else [element]
    return list(dict.fromkeys(found))


def contents(module: Module, node: ast.expr | None) -> tuple[str | None, list[ast.expr]]:
    """The shape and the element expressions of a display, a comprehension or `dict(...)`."""
    match node:
        case ast.List() | ast.Tuple() if not any(isinstance(e, ast.Starred) for e in node.elts):
            return "list" if isinstance(node, ast.List) else "tuple", node.elts
        case ast.ListComp():
            return "list", [node.elt]
        case ast.Dict() if all(node.keys):
            return "dict", node.values
        case ast.DictComp():
            return "dict", [node.value]
        case ast.BinOp(op=ast.Mult(), left=repeated):
            return contents(module, repeated)
        case ast.BinOp(op=ast.Add(), left=left, right=right) | ast.IfExp(body=left, orelse=right):
            (shape, first), (other, second) = contents(module, left), contents(module, right)
            return (shape, first + second) if shape == other else (None, [])
        case ast.Call() if shape := _SHAPES.get(module.qualified(node.func) or ""):
            if not node.args and all(keyword.arg for keyword in node.keywords):
                return shape, [keyword.value for keyword in node.keywords]
            if len(node.args) == 1 and not node.keywords:
                return _converted(module, shape, node.args[0])
    return None, []


def _converted(module: Module, shape: str, source: ast.expr) -> tuple[str | None, list[ast.expr]]:
    """The contents of `list(source)`, `tuple(source)` or `dict(source)`."""
    inner, elements = contents(module, source)
    match source:
        case ast.GeneratorExp():
            inner, elements = "list", [source.elt]
        case ast.Call(
            func=ast.Name(id="zip"), args=[_, ast.List(elts=zipped) | ast.Tuple(elts=zipped)]
        ):
            inner, elements = "dict", zipped
    if inner and (inner == "dict") == (shape == "dict"):
        return shape, elements
    values = [e.elts[1] for e in elements if isinstance(e, ast.Tuple) and len(e.elts) == 2]
    are_pairs = inner and shape == "dict" and len(values) == len(elements)
    return (shape, values) if are_pairs else (None, [])


def added_by(module: Module, mention: ast.expr) -> list[ast.expr] | None:
    """What a mention of a container puts into it. None unless it is such a write."""
    parent, more = module.parent(mention), None
    call = call_of(module, parent)
    match parent, call.args if call and not call.keywords else None:
        case ast.Subscript(ctx=ast.Store(), slice=key), _ if key is not mention:
            value = assigned(module, parent)
            return [value] if value and not isinstance(key, ast.Slice) else None
        case ast.Attribute(attr="append" | "insert"), [*_, element]:
            return [element]
        case ast.Attribute(attr="reverse" | "clear"), []:
            return []
        case ast.Attribute(attr="extend" | "update"), [argument]:
            more = argument
        case ast.AugAssign(op=ast.Add(), value=operand), _ if operand is not mention:
            more = operand
    shape, elements = contents(module, more)
    return elements if shape else None


def leaves_of(element: ast.expr) -> list[ast.expr]:
    """The expressions that an element can be or hold, through conditionals and nested displays."""
    match element:
        case ast.IfExp():
            parts = [element.body, element.orelse]
        case ast.Tuple() | ast.List():
            parts = element.elts
        case ast.Dict():
            parts = element.values
        case _:
            return [element]
    return [leaf for part in parts for leaf in leaves_of(part)]


def only_reads(module: Module, mention: ast.expr, follow: bool = True) -> bool:
    """Whether a mention would work as well on a fresh copy of the container."""
    if not isinstance(getattr(mention, "ctx", None), ast.Load):
        return False
    match parent := module.parent(mention):
        case ast.Subscript():
            return isinstance(parent.ctx, ast.Load)
        case ast.Attribute():
            return parent.attr in _READING_METHODS
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in _READING_FUNCTIONS.split() or module.qualified(parent.func) in HOLDERS
        case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[other]):
            return isinstance(other, ast.Constant)
        case ast.Assign(targets=[ast.Name() as target]) if follow and module.function(target):
            reads = module.uses(module.flow(target).definition_at[target])
            return all(only_reads(module, read, False) for read in reads)
        case ast.Assign(targets=[ast.Tuple()]):
            return True
    reading = (ast.Compare, ast.For, ast.comprehension, ast.Starred, ast.BinOp, ast.FormattedValue)
    return isinstance(parent, reading) or is_condition(module, mention)
