"""Plain lists, tuples and dicts on a module: what goes into them, and what is done with them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from rewriter.analysis.classes import Class, Store, owner_of_self
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import (
    Holds,
    Members,
    built_class,
    call_of,
    first_binding,
    local_definitions,
    self_attribute,
    value_of,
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
_READING_FUNCTIONS = {
    "chain",
    "dict",
    "enumerate",
    "iter",
    "len",
    "list",
    "map",
    "reduce",
    "reversed",
    "sorted",
    "tuple",
    "zip",
    "join",
}
_REGISTERING = ("add_module", "register_module", "register_parameter", "register_buffer")
_HOLDERS = (
    "torch.nn.ModuleList",
    "torch.nn.Sequential",
    "torch.nn.ModuleDict",
    "torch.nn.ParameterList",
)


@dataclass
class Container:
    targets: Targets
    name: str
    stores: list[Store]
    shapes: set[str | None] = field(default_factory=set)  # "list", "tuple" or "dict"
    elements: list[ast.expr] = field(default_factory=list)
    writes: list[ast.expr] = field(default_factory=list)  # Mentions that change it in place.
    locals: list[ast.Name] = field(
        default_factory=list
    )  # Reads of a variable that it was built in.

    @property
    def members(self) -> Members:
        return self.targets.members

    @property
    def leaves(self) -> list[ast.expr]:
        return [leaf for element in self.elements for leaf in leaves_of(element)]

    @property
    def methods(self) -> list[ast.expr]:
        """The leaves that are callables bound to the module."""
        return [leaf for leaf in self.leaves if self.targets.of(leaf).bound]

    @property
    def children(self) -> list[ast.expr]:
        """The leaves that are also registered, one by one, under a name."""
        return [
            leaf
            for leaf in self.leaves
            if self.targets.is_state(leaf) or registration(self.members, leaf)
        ]

    @property
    def layers(self) -> list[ast.expr]:
        """The leaves that are layers or parameters, registered or not."""
        members = self.members
        return [
            leaf for leaf in self.leaves if members.holds(members.module, leaf) is Holds.REGISTERED
        ]

    @property
    def is_scratch(self) -> bool:
        """Whether it is filled while `forward` runs, and so holds results and not parts."""
        places = (*(store.node for store in self.stores), *self.writes)
        functions = filter(None, map(self.members.module.function, places))
        return any(function.name in self.members.forward_path for function in functions)

    @property
    def holds_only_modules(self) -> bool:
        module = self.members.module
        made = (
            str(built_class(module, element)) for element in self.layers if element in self.elements
        )
        return len(self.stores) == 1 and sum(
            not name.endswith("Parameter") for name in made
        ) == len(self.elements)

    @property
    def may_be_registered(self) -> bool:
        """Whether a constructor hands the container or its layers on, perhaps to register them."""
        members, module = self.members, self.members.module
        own = [node for method, node in members.mentions(self.name) if members.builds(method)]
        values = [value_of(store) for store in self.stores]
        reads = [
            n
            for n in (*own, *self.locals)
            if isinstance(n.ctx, ast.Load) and n not in (*self.writes, *values)
        ]
        shared = (
            len(module.uses(d)) > 1
            for layer in self.layers
            for d in local_definitions(module, layer)
        )
        return (
            bool(members.stores(""))
            or bool(reads)
            or any(shared)
            or len(members.stores(self.name)) > len(self.stores) + len(self.writes)
        )


@dataclass(frozen=True)
class LateRegistration:
    """A statement that registers every element, after the container was filled."""

    statement: ast.Assign | ast.For
    read: ast.expr
    call: ast.Call  # `nn.ModuleList(...)`, or the `add_module` in the loop.


def containers(cls: Class) -> Iterator[Container]:
    """The containers of a class that hold something of which replicas need their own."""
    nearby = Targets(Members(cls, cls.lineage))
    for name, stores in cls.stores.items():
        if name and any(
            _is_suspect(nearby, leaf) for leaf in _collect(nearby, name, stores).leaves
        ):
            yield _collect(Targets(Members(cls, cls.family())), name, stores)


def _is_suspect(targets: Targets, leaf: ast.expr) -> bool:
    members = targets.members
    return (
        targets.of(leaf).bound
        or targets.is_state(leaf)
        or members.holds(members.module, leaf) is Holds.REGISTERED
        or registration(members, leaf) is not None
        or (
            isinstance(leaf, ast.Call)
            and members.holds(members.module, leaf) is Holds.UNKNOWN
            and bool(members.stores(""))
        )
    )


def _collect(targets: Targets, name: str, stores: list[Store]) -> Container:
    module = targets.module
    plain = [s for s in stores if not isinstance(module.parent(s.node), ast.AugAssign)]
    container = Container(targets, name, plain)
    for value in map(value_of, plain):
        if definition := first_binding(module, value):
            value = definition.assigned
            names = ast.walk(module.scope(definition.node).node)
            same = (n for n in names if isinstance(n, ast.Name) and n.id == definition.name)
            container.locals += [name for name in same if name is not definition.node]
        shape, elements = contents(module, value)
        container.shapes.add(shape)
        container.elements += elements
    if not any(container.shapes):
        return container
    own = (
        node
        for method, node in targets.members.mentions(name)
        if method.owner == targets.members.cls
    )
    for mention in (*own, *container.locals):
        if (added := added_by(module, mention)) is not None:
            container.writes.append(mention)
            container.elements += added
    return container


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
        case ast.Call() if shape := _SHAPES.get(module.qualified(node.func) or ""):
            if not node.args and all(keyword.arg for keyword in node.keywords):
                return shape, [keyword.value for keyword in node.keywords]
            if len(node.args) == 1 and not node.keywords:
                return _converted(module, shape, node.args[0])
    return None, []


def _converted(module: Module, shape: str, source: ast.expr) -> tuple[str | None, list[ast.expr]]:
    inner, elements = (
        ("list", [source.elt]) if isinstance(source, ast.GeneratorExp) else contents(module, source)
    )
    if inner and (inner == "dict") == (shape == "dict"):
        return shape, elements
    pairs = [e.elts[1] for e in elements if isinstance(e, ast.Tuple) and len(e.elts) == 2]
    return (
        (shape, pairs) if inner and shape == "dict" and len(pairs) == len(elements) else (None, [])
    )


def added_by(module: Module, mention: ast.expr) -> list[ast.expr] | None:
    """What a mention of a container puts into it. None unless it is such a write."""
    parent = module.parent(mention)
    more: ast.expr | None = None
    match parent, module.parent(parent):
        case ast.Subscript(ctx=ast.Store(), slice=key), ast.Assign(targets=[_], value=value):
            return None if isinstance(key, ast.Slice) or key is mention else [value]
        case ast.Attribute(attr="append" | "insert"), ast.Call(args=[*_, value]) as call if (
            call.func is parent
        ):
            return [value]
        case ast.Attribute(attr="reverse" | "clear"), ast.Call() as call if call.func is parent:
            return []
        case ast.Attribute(attr="extend" | "update"), ast.Call(
            args=[value], keywords=[]
        ) as call if call.func is parent:
            more = value
        case ast.AugAssign(op=ast.Add(), value=value), _ if value is not mention:
            more = value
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
            return name in _READING_FUNCTIONS or module.qualified(parent.func) in _HOLDERS
        case ast.Compare():
            return not isinstance(parent.ops[0], ast.Is | ast.IsNot) or isinstance(
                parent.comparators[0], ast.Constant
            )
        case ast.Assign(targets=[ast.Name() as target]) if follow and module.function(target):
            reads = module.uses(module.flow(target).definition_at[target])
            return all(only_reads(module, read, False) for read in reads)
        case ast.Assign(targets=[ast.Tuple()]):
            return True
    reading = (ast.For, ast.comprehension, ast.Starred, ast.BinOp, ast.FormattedValue)
    return isinstance(parent, reading) or is_condition(module, mention)


def registered_as(module: Module, call: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """The name and value of `self.add_module(name, value)`, `setattr` or their kin."""
    match call:
        case ast.Call(func=ast.Name(id="setattr"), args=[owner, name, value]):
            return (name, value) if owner_of_self(module, owner) else None
        case ast.Call(func=ast.Attribute(attr=how) as function, args=[name, value, *_]):
            if self_attribute(module, function) and how in (*_REGISTERING, "__setattr__"):
                return name, value
    return None


def registration(members: Members, leaf: ast.expr) -> ast.Call | None:
    """The call that registers an element under a computed name, or that looks it up by one."""
    module = members.module
    match leaf, local_definitions(module, leaf):
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, _]), _:
            return leaf if owner_of_self(module, owner) and members.stores("") else None  # type: ignore[return-value]
        case ast.Name(), [_, *_] as definitions:
            for use in module.uses(definitions[0]):
                call = module.parent(use)
                found = registered_as(module, call)
                if found and found[1] is use and isinstance(call, ast.Call):
                    beside = module.statement(call) in module.block(module.statement(leaf))
                    same = module.version(use) is module.version(leaf)  # type: ignore[arg-type]
                    if beside and same and members.holds(module, leaf) is not Holds.PLAIN:
                        return call
    return None


def varies_with_loops(module: Module, name: ast.expr) -> bool:
    """Whether a computed name depends on every loop around it, or on a running count."""
    sources: set[ast.AST] = set()
    queue = [name]
    while queue:
        for node in ast.walk(queue.pop()):
            if isinstance(node, ast.Call) and module.qualified(node.func) == "builtins.len":
                return True
            for definition in local_definitions(module, node):
                if definition.binder not in sources:
                    sources.add(definition.binder)
                    queue += filter(None, [definition.assigned])
    loops = (node for node in module.ancestors(name) if isinstance(node, ast.For | ast.While))
    return any(isinstance(node, ast.AugAssign) for node in sources) or sources.issuperset(loops)


def late_registration(container: Container) -> LateRegistration | None:
    module, members = container.members.module, container.members
    own = [node for method, node in members.mentions(container.name) if method.owner == members.cls]
    for read in (*own, *container.locals):
        statement = module.statement(read)
        match statement:
            case ast.Assign(targets=[target], value=ast.Call(args=[argument], keywords=[]) as call):
                whole = read is (argument.value if isinstance(argument, ast.Starred) else argument)
                if (
                    whole
                    and self_attribute(module, target)
                    and module.qualified(call.func) in _HOLDERS
                ):
                    return LateRegistration(statement, read, call)
            case ast.For(
                target=ast.Tuple(elts=[ast.Name(), ast.Name(id=variable)]), iter=ast.Call() as over
            ):
                counted = (
                    module.qualified(over.func) == "builtins.enumerate" and over.args[0] is read
                )
                if not counted and not (
                    over.func is module.parent(read)
                    and call_of(module, over.func)
                    and ast.unparse(over.func).endswith(".items")
                ):
                    continue
                for step in statement.body:
                    found = (
                        registered_as(module, step.value) if isinstance(step, ast.Expr) else None
                    )
                    if (
                        found
                        and ast.unparse(found[1]) == variable
                        and isinstance(step, ast.Expr)
                        and isinstance(step.value, ast.Call)
                    ):
                        return LateRegistration(statement, read, step.value)
    return None
