"""Who else depends on a stored callable, which decides how much of it a rewrite must keep."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from rewriter.analysis.classes import Class, Method, Store
from rewriter.analysis.replicas.members import Holds, Members, Unfixable, assigned, is_property
from rewriter.analysis.replicas.stored import Stored
from rewriter.analysis.replicas.uses import How, Use, has_computed_access, pickles_models


@dataclass(frozen=True)
class Audience:
    own: list[Use]  # Reads in the class's own methods, which a rewrite can change.
    public: bool  # The name must go on working, as a method.
    shadowed: Method | None  # The method that runs where nothing is stored.
    inherited: bool  # A base class stores the attribute too.
    falls_back: bool  # An instance that stores nothing has a method of that name.
    resettable: bool  # It can be stored again after construction.

    @staticmethod
    def of(stored: Stored, uses: list[Use]) -> Audience:
        """Raises `Unfixable` where some code could tell a method from what is stored now."""
        members, name, cls = stored.members, stored.name, stored.members.cls
        own = [use for use in uses if use.owner == cls and use.how is not How.ASSIGN]
        others = [use for use in uses if use.owner != cls]
        shadowed = cls.find_method(name)
        replaces = shadowed is not None or name == "forward"
        resettable = any(not members.builds(store.method) for store in members.stores(name))
        _check_definitions(members, name, shadowed)
        _check_relatives(members, name, resettable)
        for use in (*own, *others):
            through = _class_read(use)
            if through in cls.lineage[1:] or (name == "forward" and not use.owner and not through):
                continue
            if use.how is How.INSPECT or (replaces and through):
                raise Unfixable(f"{use.place} inspects it")
            # Whoever keeps the method would see later choices, and not the one of that moment.
            if use.how is How.PASS and (resettable or _runs_early(members, use, replaces)):
                raise Unfixable(f"{use.place} keeps its value, which can change afterwards")
            if use.how is How.ASSIGN and _may_assign_layer(members, use):
                raise Unfixable(f"{use.place} may assign a layer to it, which a method would hide")
        inherited = any(name in base.stores for base in cls.lineage[1:])
        public = bool(others) or replaces or pickles_models(members) or has_computed_access(members)
        falls_back = bool(shadowed or inherited or (name == "forward" and members.foreign_bases))
        return Audience(own, public, shadowed, inherited, falls_back, resettable)


def _check_definitions(members: Members, name: str, shadowed: Method | None) -> None:
    if members.class_variables(name) or any(map(is_property, members.methods(name))):
        raise Unfixable("it is also a class variable or property")
    for method in members.methods(name):
        if method.owner not in members.cls.lineage:
            raise Unfixable(f"`{method.owner.node.name}` defines a method of that name")
    if shadowed and name != "forward" and shadowed.owner.module is not members.module:
        raise Unfixable(f"it replaces a method of `{shadowed.owner.node.name}`, in another file")
    members.require_usual_self()


def _check_relatives(members: Members, name: str, resettable: bool) -> None:
    """Where several classes store it, a subclass's choice must be the one made last."""
    stores = members.stores(name)
    owners = {store.method.owner for store in stores}
    if len(owners) == 1:
        return
    if name == "forward" and len({owner.module for owner in owners}) > 1:
        raise Unfixable("a related class in another file replaces `forward` as well")
    if resettable or any(map(_precedes_base_constructor, stores)):
        raise Unfixable("related classes set it too, in an order that is not fixed")


def _precedes_base_constructor(store: Store) -> bool:
    return any(
        isinstance(node, ast.Attribute)
        and node.attr == "__init__"
        and node.lineno > store.node.lineno
        for node in ast.walk(store.method.node)
    )


def _class_read(use: Use) -> Class | None:
    """Where `super().name` or `Net.name`, which pass over the instance, start to look."""
    if not isinstance(use.node, ast.Attribute):
        return None
    receiver = use.node.value
    if isinstance(receiver, ast.Call) and use.method:
        lineage = use.method.owner.lineage
        starts = {"type": lineage[0], "super": next(iter(lineage[1:]), None)}
        return starts.get(ast.unparse(receiver.func))
    return Class.of(use.module.project.resolve(use.module, receiver))


def _runs_early(members: Members, use: Use, replaces: bool) -> bool:
    """Whether a constructor reads it while another store may still follow."""
    several = replaces or len(members.stores(getattr(use.node, "attr", ""))) > 1
    return (
        several and use.method is not None and use.owner is not None and members.builds(use.method)
    )


def _may_assign_layer(members: Members, use: Use) -> bool:
    value = assigned(use.module, use.node)
    if isinstance(value, ast.Attribute) and members.methods(value.attr):
        return False
    return value is None or members.holds(use.module, value) is not Holds.PLAIN
