"""What the attributes of a module class hold, and when its methods run."""

from __future__ import annotations

import ast
import enum
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from rewriter.analysis.calls import default_of
from rewriter.analysis.classes import Class, Method, Store, owner_of_self
from rewriter.analysis.flow import Definition
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.layers import layer_name
from rewriter.analysis.scopes import FunctionNode

MODULE_INTERNALS = frozenset(
    """
    _apply _buffers _call_impl _forward_hooks _forward_pre_hooks _get_name _modules _parameters
    _slow_forward _version
    """.split()
)
_PLAIN_TYPES = {"bool", "dict", "float", "int", "list", "str", "tuple"}
_PLAIN_BUILTINS = {*_PLAIN_TYPES, "abs", "len", "max", "min", "range", "round", "sorted", "sum"}
_MAY_GIVE_MODULES = ("torch.compile", "torch.hub.", "torch.jit.", "torch.load", "torch.fx.")
_RETURN_SELF = {"cpu", "cuda", "double", "eval", "float", "half", "requires_grad_", "to", "train"}
_TAKE_LAYERS = ("Sequential", "List", "Dict", "Parallel", "Encoder", "Decoder", "_norm")
_EMPTY_BASES = ("Module", "ABC", "Generic", "object")
_ENTRY_POINTS = ("forward", "__call__")
_PROPERTIES = ("property", ".setter")


class Unfixable(Exception):
    """The fault is real, and no rewrite is known to be right. The text says why."""


class Holds(enum.Enum):
    """What `nn.Module.__setattr__` makes of a value."""

    PLAIN = enum.auto()  # It goes into `__dict__`, which replicas share.
    REGISTERED = enum.auto()  # A child, parameter or buffer, of which each replica has its own.
    UNKNOWN = enum.auto()


def self_attribute(module: Module, node: ast.AST) -> str | None:
    """The `name` of `self.name`."""
    if isinstance(node, ast.Attribute) and owner_of_self(module, node.value):
        return node.attr
    return None


def call_of(module: Module, node: ast.AST) -> ast.Call | None:
    """The call that has the node as its callee."""
    parent = module.parent(node)
    return parent if isinstance(parent, ast.Call) and parent.func is node else None


def local_definitions(module: Module, node: ast.AST) -> list[Definition]:
    """The bindings that a read of a function's variable can see. Empty for anything else."""
    if isinstance(node, ast.Name) and module.scope(node).owner(node.id) is not module.index.top:
        return [definition for definition in module.reaching(node) if definition]
    return []


def first_binding(module: Module, node: ast.AST | None) -> Definition | None:
    """The one assignment of a variable that is otherwise bound only by `+=` and its kin."""
    scope = module.scope(node).owner(node.id) if isinstance(node, ast.Name) else None
    if not isinstance(node, ast.Name) or scope is None or scope.parent is None:
        return None
    match [b for b in scope.bindings[node.id] if not isinstance(module.parent(b), ast.AugAssign)]:
        case [binder]:
            definition = module.flow(binder).definition_at.get(binder)
            return definition if definition and definition.assigned else None
    return None


def origin(module: Module, node: ast.expr) -> ast.expr:
    """The expression behind a local with one binding, and behind `.to(...)` and its kin."""
    for _ in range(8):
        match node, local_definitions(module, node):
            case ast.Call(func=ast.Attribute(value=receiver, attr=how)), _ if how in _RETURN_SELF:
                node = receiver
            case _, [definition] if definition.assigned:
                node = definition.assigned
            case _:
                break
    return node


def assigned(module: Module, target: ast.AST) -> ast.expr | None:
    """The value of an assignment to just this target, seen through `a, b = x, y`."""
    parent = module.parent(target)
    match parent:
        case ast.Assign(targets=[_]) | ast.AnnAssign():
            return parent.value
        case ast.Tuple(elts=targets):
            values = assigned(module, parent)
            if isinstance(values, ast.Tuple) and len(values.elts) == len(targets):
                starred = any(isinstance(n, ast.Starred) for n in (*targets, *values.elts))
                return None if starred else values.elts[targets.index(target)]  # type: ignore[arg-type]
    return None


def value_of(store: Store) -> ast.expr | None:
    return store.value or assigned(store.method.owner.module, store.node)


def built_class(module: Module, node: ast.expr) -> Class | str | None:
    """The project's class that an expression instantiates, or else the dotted name it calls."""
    call = origin(module, node)
    if not isinstance(call, ast.Call):
        return None
    symbol = module.project.resolve(module, call.func)
    return Class.of(symbol) if symbol else module.qualified(call.func)


def is_buffer(store: Store) -> bool:
    if isinstance(store.node, ast.Call):
        return ast.unparse(store.node.func).endswith(".register_buffer")
    made = built_class(store.method.owner.module, store.value) if store.value else None
    return layer_name(made) == "Buffer"


def is_property(method: Method) -> bool:
    return any(name.endswith(_PROPERTIES) for name in method.decorators)


class Members:
    """The attributes of one class, as its relatives define and set them."""

    def __init__(self, cls: Class, relatives: list[Class]) -> None:
        self.cls, self.module, self.relatives = cls, cls.module, relatives
        self._asking: set[ast.AST] = set()

    def stores(self, name: str) -> list[Store]:
        return [store for cls in self.relatives for store in cls.stores.get(name, [])]

    def methods(self, name: str) -> list[Method]:
        return [cls.methods[name] for cls in self.relatives if name in cls.methods]

    def all_methods(self) -> Iterator[Method]:
        return (method for cls in self.relatives for method in cls.methods.values())

    def class_variables(self, name: str) -> list[ast.AST]:
        """Assignments to the name in the bodies of the classes."""
        return [
            binder
            for cls in self.relatives
            for binder in cls.module.index.opened_by[cls.node].bindings.get(name, [])
            if isinstance(binder, ast.Name) and assigned(cls.module, binder)
        ]

    @property
    def foreign_bases(self) -> list[str]:
        """The bases that the project does not define, other than `nn.Module`."""
        bases = (base for base in self.cls.ancestry if isinstance(base, str))
        return [base for base in bases if base.rpartition(".")[2] not in _EMPTY_BASES]

    def is_method(self, name: str) -> bool:
        """Whether `self.name` is a method wherever it exists."""
        if self.stores(name) or self.class_variables(name):
            return False
        if methods := self.methods(name):
            return not any(map(is_property, methods))
        # Nothing in sight defines it, so it is left to a subclass. Layers rarely have such names.
        closed = not (self.foreign_bases or self.stores("") or self.methods("__getattr__"))
        return closed and name.startswith("_") and name not in MODULE_INTERNALS

    def child_class(self, name: str) -> Class | str | None:
        """The one class of which every store makes an instance."""
        found = {
            built_class(store.method.owner.module, value) if (value := value_of(store)) else None
            for store in self.stores(name)
        }
        return found.pop() if len(found) == 1 else None

    def attribute_holds(self, name: str) -> Holds:
        kinds = set()
        for store in self.stores(name):
            if isinstance(store.node, ast.Call) and isinstance(store.node.func, ast.Attribute):
                return Holds.REGISTERED
            if value := value_of(store):
                kinds.add(self.holds(store.method.owner.module, value))
        if not kinds and (name == "training" or self.class_variables(name)):
            return Holds.PLAIN
        return _widest(kinds)

    def holds(self, module: Module, value: ast.expr) -> Holds:
        if value in self._asking:
            return Holds.PLAIN  # A cycle adds nothing to what the other bindings say.
        self._asking.add(value)
        try:
            return self._holds(module, value)
        finally:
            self._asking.remove(value)

    def _holds(self, module: Module, value: ast.expr) -> Holds:
        if module.qualified(value) or module.project.resolve(module, value):
            return Holds.PLAIN
        match value:
            case ast.IfExp():
                return _widest(self.holds(module, arm) for arm in (value.body, value.orelse))
            case ast.BoolOp():
                return _widest(self.holds(module, operand) for operand in value.values)
            case ast.Name():
                return _widest(self._local_holds(module, d) for d in module.reaching(value) if d)
            case ast.Attribute() if self_attribute(module, value):
                is_method = self.is_method(value.attr)
                return Holds.PLAIN if is_method else self.attribute_holds(value.attr)
            case ast.Call():
                return _result_holds(module, value)
            case ast.Attribute() | ast.Subscript() | ast.NamedExpr() | ast.Await():
                return Holds.UNKNOWN
        return Holds.PLAIN

    def _local_holds(self, module: Module, definition: Definition) -> Holds:
        if definition.assigned:
            return self.holds(module, definition.assigned)
        if isinstance(definition.binder, FunctionNode | ast.AugAssign):
            return Holds.PLAIN
        function = module.function(definition.node)
        if isinstance(parameter := definition.node, ast.arg) and function:
            default = default_of(function, definition.name)
            if parameter.annotation and ast.unparse(parameter.annotation) in _PLAIN_TYPES:
                return Holds.PLAIN
            if isinstance(default, ast.Constant) and default.value is not None:
                return Holds.PLAIN
        is_setting = any(_needs_setting(module, use) for use in module.uses(definition))
        return Holds.PLAIN if is_setting else Holds.UNKNOWN

    def require_usual_self(self) -> None:
        """Raise `Unfixable` unless new code can call the module `self` in any method."""
        for method in self.cls.methods.values():
            if method.receiver and method.receiver.arg != "self":
                raise Unfixable(f"`{method.node.name}` has another name for `self`")

    def is_called(self, name: str) -> bool:
        """Whether an attribute is called, by its own name or by that of the argument it keeps."""
        reads: list[tuple[Module, ast.expr]] = [(m.owner.module, n) for m, n in self.mentions(name)]
        for store in self.stores(name):
            module, value = store.method.owner.module, value_of(store)
            definitions = local_definitions(module, value) if value else []
            reads += [(module, use) for d in definitions for use in module.uses(d)]
        return any(call_of(module, read) for module, read in reads)

    def may_be_registered(self, name: str) -> bool:
        """Whether a replica has its own. Of unknown values, those built or called here count."""
        holds = self.attribute_holds(name)
        if holds is not Holds.UNKNOWN or not self.stores(name):
            return holds is Holds.REGISTERED
        built = any(isinstance(value_of(store), ast.Call) for store in self.stores(name))
        return built or self.is_called(name)

    def reachable(self, roots: Iterable[str]) -> set[str]:
        """The attributes of `self` that these methods name, directly or through others."""
        queue = list(roots)
        seen = set(queue)
        while queue:
            name = queue.pop()
            code: list[tuple[Module, ast.AST]] = [
                (m.owner.module, m.node) for m in self.methods(name)
            ]
            code += [
                (s.method.owner.module, s.value)
                for s in self.stores(name)
                if s.value and _defers(s.value)
            ]
            for module, root in code:
                fresh = {self_attribute(module, node) for node in ast.walk(root)} - seen
                seen.update(filter(None, fresh))
                queue += filter(None, fresh)
        return seen

    @cached_property
    def forward_path(self) -> set[str]:
        """The methods and other attributes that a replica can use."""
        return self.reachable([*_ENTRY_POINTS, *self._used_by_parents()])

    def _used_by_parents(self) -> Iterator[str]:
        """The members that another class of the file reaches, from its `forward`, on a child."""
        module = self.module
        for node in module.nodes(ast.ClassDef):
            parent = Members(cls := Class.at(module, node), cls.lineage)
            children = [name for name in cls.stores if parent.child_class(name) in self.relatives]
            for method, read in (found for name in children for found in parent.mentions(name)):
                use = method.owner.module.parent(read)
                if isinstance(use, ast.Attribute) and method.node.name in parent.reachable(
                    _ENTRY_POINTS
                ):
                    yield use.attr

    def builds(self, method: Method) -> bool:
        """Whether the method runs only while the module is being constructed."""
        return method.node.name in self._builders

    @cached_property
    def _builders(self) -> set[str]:
        called = self.reachable(["__init__"])
        helpers = {name for name in called if name.startswith(("_", "build", "make", "init"))}
        others = {method.node.name for method in self.all_methods()} - helpers
        return helpers - self.reachable(others) | {"__init__"}

    def mentions(self, name: str) -> list[tuple[Method, ast.Attribute]]:
        """Each `self.name` in the methods of the relatives."""
        return [found for cls in self.relatives for found in _mentions(cls).get(name, [])]


@lru_cache(maxsize=256)
def _mentions(cls: Class) -> dict[str, list[tuple[Method, ast.Attribute]]]:
    found = defaultdict(list)
    for method in cls.methods.values():
        for node in ast.walk(method.node):
            if isinstance(node, ast.Attribute) and self_attribute(cls.module, node):
                found[node.attr].append((method, node))
    return found


def _widest(kinds: Iterable[Holds]) -> Holds:
    found = set(kinds)
    if Holds.REGISTERED in found:
        return Holds.REGISTERED
    return Holds.PLAIN if found == {Holds.PLAIN} else Holds.UNKNOWN


def _result_holds(module: Module, call: ast.Call) -> Holds:
    made = built_class(module, call)
    if isinstance(made, Class):
        if made.is_module:
            return Holds.REGISTERED
        return Holds.UNKNOWN if made.node.bases else Holds.PLAIN
    if made is None or made.startswith(_MAY_GIVE_MODULES):
        return Holds.UNKNOWN
    if made.startswith("torch.nn.") and not made.startswith("torch.nn.functional."):
        return Holds.REGISTERED
    if made == "builtins.getattr" and call.args and module.qualified(call.args[0]):
        return Holds.PLAIN
    plain = made.startswith(("torch.", "math.", "numpy.", "functools.", "operator."))
    return (
        Holds.PLAIN if plain or made.removeprefix("builtins.") in _PLAIN_BUILTINS else Holds.UNKNOWN
    )


def _needs_setting(module: Module, use: ast.Name) -> bool:
    """Whether a use makes sense only for a number or a string: a size, a count or a mode."""
    parent = module.parent(use)
    if isinstance(parent, ast.Compare):
        operands = (parent.left, *parent.comparators)
        return any(isinstance(o, ast.Constant) and o.value is not None for o in operands)
    name = module.qualified(parent.func) if isinstance(parent, ast.Call) else None
    if name and name.startswith("torch.nn.") and name.count(".") == 2:
        return not name.endswith(_TAKE_LAYERS)
    return name == "builtins.range"


def _defers(value: ast.expr) -> bool:
    """Whether a stored value can keep the methods that it names for later, uncalled."""
    return not isinstance(value, ast.Call) or ast.unparse(value.func).endswith("partial")
