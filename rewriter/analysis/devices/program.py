"""What is worked out once and shared by all runs: globals, attributes and evidence."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

from rewriter.analysis.calls import bind
from rewriter.analysis.classes import Class, Store, owner_of_self
from rewriter.analysis.devices import invocations, layers
from rewriter.analysis.devices.evidence import Evidence
from rewriter.analysis.devices.frames import Frame
from rewriter.analysis.devices.signatures import annotated
from rewriter.analysis.devices.spellings import device_argument, factory_name, stored_value
from rewriter.analysis.devices.trace import Fate
from rewriter.analysis.devices.values import (
    REGISTERED,
    UNKNOWN,
    Home,
    Kind,
    Role,
    Site,
    Value,
    container,
    join,
)
from rewriter.analysis.module import Module
from rewriter.analysis.project import Symbol, UnreadableProject
from rewriter.analysis.scopes import FunctionNode, Scope, parameters

_Answer = TypeVar("_Answer")
_MAX_NESTING = 12
_MOVES = r"\.(to|cuda|type_as|new\w*)\(|_like\(|device=|\bfn\("


@lru_cache(maxsize=1)
def program_for(module: Module) -> Program:
    """The rules take turns on one version of a file, and share what is known of it."""
    return Program()


def stores_of(cls: Class, name: str) -> list[Store]:
    return [store for entry in cls.lineage for store in entry.stores.get(name, [])]


def is_class_attribute(classes: list[Class], name: str) -> bool:
    return any(name in cls.module.index.opened_by[cls.node].bindings for cls in classes)


class Program:
    def __init__(self) -> None:
        self._known: dict[Hashable, object] = {}
        self._evidence: dict[ast.AST, Evidence] = {}
        self._runs: dict[FunctionNode, Frame] = {}
        self._under_way: list[FunctionNode] = []
        # Runs that read an attribute while another method was still setting it.
        self._provisional: set[FunctionNode] = set()
        self._nesting = 0

    def _once(self, key: Hashable, work: Callable[[], _Answer], meanwhile: _Answer) -> _Answer:
        """Work something out once. If it depends on itself, that part is `meanwhile`."""
        if key not in self._known:
            if self._nesting >= _MAX_NESTING:
                return meanwhile
            self._known[key] = meanwhile
            self._nesting += 1
            try:
                self._known[key] = work()
            finally:
                self._nesting -= 1
        return self._known[key]  # type: ignore[return-value]

    def run(self, module: Module, function: FunctionNode) -> Frame:
        """The function's run on any arguments. One that is still under way is partly filled."""
        is_stale = function in self._provisional and not self._under_way
        if function not in self._runs or is_stale:
            self._provisional.discard(function)
            frame = self._runs[function] = Frame(self, module, function)
            self._under_way.append(function)
            frame.trace.note(Fate.RETURNED, frame.run({}))
            self._under_way.pop()
        return self._runs[function]

    def evidence(self, module: Module, function: FunctionNode | ast.Module) -> Evidence:
        if function not in self._evidence:
            passed_as = partial(self._passed_as, module, function)
            self._evidence[function] = Evidence(module, function, passed_as)
        return self._evidence[function]

    def _passed_as(
        self, module: Module, function: FunctionNode | ast.Module, call: ast.Call, node: ast.expr
    ) -> Kind:
        """The kind that a layer or one of the project's functions needs of an argument."""
        frame = Frame(self, module, function)
        target, func = invocations.project_callee(frame, call, None), call.func
        if not target:
            layer = self._layer(frame, func)
            if layers.takes_tensors(layer):
                is_loss = all(str(name).endswith("Loss") for name in layer.classes)
                return Kind.TENSOR if node in call.args[: 1 + is_loss] else Kind.UNKNOWN
            only = next(iter(layer.classes)) if len(layer.classes) == 1 else None
            if isinstance(only, Class) and (forward := only.find_method("forward")):
                target = Symbol(forward.owner.module, forward.node)
        if not target or not isinstance(target.node, FunctionNode):
            return Kind.UNKNOWN
        given = bind(call, target.node, invocations.takes_receiver(frame, call, target)) or {}
        for parameter in parameters(target.node.args):
            if given.get(parameter.arg) is node:
                work = partial(self.evidence(target.module, target.node).of_parameter, parameter)
                return self._once(("parameter", parameter), work, Kind.UNKNOWN)
        return Kind.UNKNOWN

    def _layer(self, frame: Frame, func: ast.expr) -> Value:
        """The layer that is called, as far as that shows without running the function."""
        module = frame.module
        if isinstance(func, ast.Attribute) and (cls := owner_of_self(module, func.value)):
            return self._attribute(cls, func.attr)
        sources = (
            [d and d.assigned for d in module.reaching(func)]
            if isinstance(func, ast.Name)
            else [func]
        )
        names = [module.qualified(s.func) or "" if isinstance(s, ast.Call) else "" for s in sources]
        if all(re.fullmatch(r"torch\.nn\.[A-Z]\w+", name) for name in names):
            return Value(Kind.OBJECT, classes=frozenset(name.rpartition(".")[2] for name in names))
        return UNKNOWN

    def global_value(self, module: Module, node: ast.Name) -> Value:
        return self._constant(module, module.index.top, node.id)

    def _constant(self, module: Module, scope: Scope, name: str) -> Value:
        """The value that the top level of a file, or the body of a class, gives a name."""
        stored = Value.at(Kind.UNKNOWN, Role.STORED, (scope, name))

        def work() -> Value:
            bindings = scope.bindings.get(name, [])
            found = [module.flow(binder).definition_at.get(binder) for binder in bindings]
            sources = [
                d.assigned for d in found if d and d.assigned and not module.function(d.node)
            ]
            if not sources or len(sources) < len(found):
                return stored
            value = join(map(Frame(self, module, module.tree).evaluate, sources))
            return _kept(
                value, stored, keeps_sites=not any(leaf.off_cpu for leaf in value.leaves())
            )

        return self._once(("constant", scope, name), work, stored)

    def member(self, holder: Value, name: str) -> Value:
        """The attribute of a layer or of `self`. Only the outermost `self` has no home."""
        owners = [cls for cls in holder.classes if isinstance(cls, Class)]
        if not holder.classes:
            return holder.part(name)
        if len(owners) != 1 or len(holder.classes) != 1:
            kind = Kind.TENSOR if re.fullmatch(r"weight\w*|bias\w*", name) else Kind.UNKNOWN
            return Value(kind, holder.homes, sure=False)
        value = self._attribute(owners[0], name)
        return _rehomed(value, holder.homes) if holder.homes else value

    def _attribute(self, cls: Class, name: str) -> Value:
        # While a method that sets it is still being run, only part of its values is known.
        setters = {store.method.node for store in stores_of(cls, name)}
        unfinished = tuple(function for function in self._under_way if function in setters)
        if unfinished:
            self._provisional.update(self._under_way[self._under_way.index(unfinished[0]) + 1 :])
        work = partial(self._read_attribute, cls, name)
        return self._once(("attribute", cls, name, unfinished), work, UNKNOWN)

    def _read_attribute(self, cls: Class, name: str) -> Value:
        stores = stores_of(cls, name)
        own = Value.at(Kind.UNKNOWN, Role.WEIGHT if cls.is_module else Role.INPUT, name)
        if method := cls.find_method(name):
            return annotated(method.node.returns, own)
        if not stores and name == "weight" and cls.is_module:  # That of a built-in base class.
            return replace(own, kind=Kind.TENSOR, sure=False)
        if not stores:
            return self._class_attribute(cls, name) or own
        values = {store: self._stored(store) for store in stores}
        value = join(values.values())
        together = cls.is_module and not self.is_spread(cls)
        homes = frozenset({Home(Role.WEIGHT)}) if together else own.homes
        if any(map(_registers_tensor, stores)):
            sure = value.is_tensor and value.sure
            return Value(Kind.TENSOR, homes, sure, rank=value.rank, classes=REGISTERED)
        if any(leaf.classes for leaf in value.leaves()):
            return _rehomed(value, homes, every=True)
        later = [store for store in stores if store.method.node.name != "__init__"]
        if not (cls.is_module or _keeps_its_tensors(cls, later)) or any(map(_moves, later)):
            return _kept(value, Value.at(Kind.UNKNOWN, Role.INPUT, name), keeps_sites=False)
        first = join(values[store] for store in stores if store not in later)
        if not cls.is_module and not first.sites:
            return _kept(value, own, keeps_sites=False)
        if first.sites:  # Later stores, such as a running mean, start from the first value.
            value = join([first, *(v for v in values.values() if v.kind is Kind.PLAIN)])
        return _kept(value, Value.at(Kind.UNKNOWN, Role.INPUT if later else Role.STORED, name))

    def _class_attribute(self, cls: Class, name: str) -> Value | None:
        """Only a tensor is taken at its word, since a subclass may fill in a placeholder."""
        holder = next((entry for entry in cls.lineage if is_class_attribute([entry], name)), None)
        if holder is None:
            return None
        value = self._constant(holder.module, holder.module.index.opened_by[holder.node], name)
        if value.sites and not _is_overridden(cls, name):
            return value
        return Value.at(Kind.UNKNOWN, Role.STORED, name)

    def _stored(self, store: Store) -> Value:
        if (source := stored_value(store)) is None:
            return UNKNOWN
        return self.run(store.method.owner.module, store.method.node).values.get(source, UNKNOWN)

    def is_spread(self, cls: Class) -> bool:
        """Whether a class moves things between devices, so that its layers may be on several."""
        return bool(self.named_devices(cls))

    def named_devices(self, cls: Class) -> frozenset[str]:
        """The devices that a class's methods send things to, other than those of their inputs."""

        work = partial(_named_devices, cls)
        return self._once(("devices", cls), work, frozenset())


def _named_devices(cls: Class) -> frozenset[str]:
    found = set()
    for entry in cls.lineage:
        for node in ast.walk(entry.node):
            match node:
                case ast.Call(func=ast.Attribute(attr="to" | "cuda" | "cpu" as how, value=moved)):
                    named = device_argument(entry.module, node)
                    text = ast.unparse(named) if named else how
                    follows_input = re.fullmatch(r"(?!self\b).*\.device", text)
                    # A stored or new tensor that joins a weight says nothing of the other weights.
                    joins_weight = re.fullmatch(r"self\..+\.device", text) and _is_own(
                        entry.module, moved
                    )
                    if text != "to" and not follows_input and not joins_weight:
                        found.add(text)
    return frozenset(found)


def _is_own(module: Module, node: ast.expr) -> bool:
    """Whether an expression starts from a factory or from an attribute, with no layer between."""
    while not factory_name(module, node):
        match node:
            case ast.Attribute(value=inner) if owner_of_self(module, inner):
                return getattr(module.parent(node), "func", None) is not node
            case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.Call(func=inner):
                node = inner
            case _:
                return False
    return True


def _registers_tensor(store: Store) -> bool:
    method = getattr(getattr(store.node, "func", None), "attr", "")
    return method in ("register_buffer", "register_parameter")


def _is_overridden(cls: Class, name: str) -> bool:
    """Whether a class attribute can have more than one value."""
    try:
        return sum(is_class_attribute([c], name) or name in c.stores for c in cls.family()) > 1
    except UnreadableProject:
        return True


def _keeps_its_tensors(cls: Class, later: list[Store]) -> bool:
    """Whether nothing in a plain class, or in a base out of sight, can move an attribute."""
    is_all_seen = all(isinstance(base, Class) or "builtins" in base for base in cls.ancestry)
    return is_all_seen and not later and not stores_of(cls, "") and not cls.find_method("to")


def _moves(store: Store) -> bool:
    """Whether a store can put the attribute on another device."""
    source = store.method.owner.module.source
    return bool(store.value and re.search(_MOVES, source.segment(store.value)))


def _kept(value: Value, unknown: Value, keeps_sites: bool = True) -> Value:
    """What still holds of a value when it is read in a later call."""
    if value.kind in (Kind.PLAIN, Kind.NUMPY):
        return value
    homes = {home for leaf in value.leaves() for home in leaf.homes}
    made = all(leaf.is_tensor for leaf in value.leaves()) and homes
    if keeps_sites and made and all(isinstance(home, Site) for home in homes):
        return value
    return unknown if value.kind is Kind.CONTAINER else replace(value, homes=unknown.homes)


def _rehomed(value: Value, homes: frozenset[Home], every: bool = False) -> Value:
    """The same layers or weights, as part of the module that has these homes."""
    if value.kind is Kind.CONTAINER:
        return container(
            (_rehomed(item, homes, every) for item in value.items), value.ordered and not every
        )
    is_weight = any(home.role is Role.WEIGHT for home in value.homes)
    return replace(value, homes=homes) if every or is_weight else value
