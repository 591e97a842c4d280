"""How the choice of a callable is recorded, and the edits to the places that stored it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from codemods._replicas.options import Option, Options
from codemods._replicas.signatures import Parameter, Signature, shared_parameters
from rewriter.analysis.classes import Store
from rewriter.analysis.replicas.audience import Audience
from rewriter.analysis.replicas.layers import layer_name
from rewriter.analysis.replicas.members import Holds, Unfixable, value_of
from rewriter.analysis.replicas.names import Names
from rewriter.analysis.replicas.stored import Stored
from rewriter.analysis.replicas.targets import Kind, Target
from rewriter.source.branches import chain, insert_before, quoted, remove, replace_simple, retarget
from rewriter.source.edits import Edit
from rewriter.source.statements import stands_alone
from rewriter.source.text import Span


class Choice:
    """How one attribute's choice is kept. Raises `Unfixable`.

    As a rule, a new private attribute holds a key for each leaf. Leaves that no key can stand
    for, such as layers and arguments, stay in the old attribute, where their `state_dict` keys
    come from. If a dispatcher has its name, they hide that; if not, the keys go there too.
    """

    def __init__(self, stored: Stored, audience: Audience, names: Names) -> None:
        self._stored, self._audience, self._names = stored, audience, names
        self._module, self._source = stored.members.module, stored.members.module.source
        leaves = stored.all_leaves
        self.in_place = not audience.public and any(leaf.kind is Kind.OTHER for leaf in leaves)
        self.attribute = stored.name if self.in_place else self._private_name()
        self._kept = {leaf.node for leaf in leaves if self._stays(leaf)}
        alone = len(leaves) == 1 and not (stored.may_be_none or audience.falls_back)
        self.options = Options(stored, names, self.attribute, alone and not audience.resettable)
        self._keys = {f.node: self.options.key(f) for f in leaves if f.node not in self._kept}
        self.edits: list[Edit] = []
        self._default = self._add_default() if audience.falls_back else None
        self.is_flag = self._suits_flag()
        if self.is_flag:
            first = self.options.all[0]
            self.attribute = names.fresh("use", re.sub(r"\W+", "_", first.label))
            self._keys = {node: str(key == first.key) for node, key in self._keys.items()}

    @property
    def is_needed(self) -> bool:
        """Whether there is anything to choose between."""
        several = len(self.options.all) > 1 or self.options.lookup
        return bool(several or self._kept or self._stored.may_be_none)

    @property
    def may_stop_scripting(self) -> bool:
        """Whether TorchScript, which accepted some instances, now sees more than it did."""
        # It rejects any stored method but `forward`.
        leaves = self._stored.all_leaves
        others = any(leaf.kind in (Kind.FUNCTION, Kind.NONE, Kind.OTHER) for leaf in leaves)
        return (others or self._stored.name == "forward") and self.is_needed and not self.is_flag

    def parameters(self) -> list[Parameter] | None:
        """Those of a dispatcher, if one list serves every option."""
        signatures = [option.signature for option in self.options.all]
        found = shared_parameters(signatures, may_ignore=self._stored.name == "forward")
        clash = found and any(parameter.name in self.global_names() for parameter in found)
        return None if clash or self.in_place else found

    def global_names(self) -> set[str]:
        """The names that the options' calls read, which no variable at the call may hide."""
        nodes = (node for option in self.options.all for node in ast.walk(ast.parse(option.call())))
        return {node.id for node in nodes if isinstance(node, ast.Name)} - {"self"}

    def branches(
        self, body: Callable[[Option], list[str]], on_none: list[str] | None = None
    ) -> list[str]:
        """An `if` statement that runs the body for the chosen option."""
        choice, options = f"self.{self.attribute}", self.options.all
        tests = [choice if self.is_flag else f"{choice} == {option.key}" for option in options]
        if self.in_place:
            # TorchScript settles `isinstance` while it compiles, but cannot compare a layer.
            if len(options) == 1 or self.options.lookup:
                tests[-1] = f"isinstance({choice}, str)"
            options = [*options, Option("", choice)]
        arms = [*zip([*tests[: len(options) - 1], None], map(body, options), strict=True)]
        return chain([(f"{choice} is None", on_none), *arms] if on_none else arms)

    def class_lines(self) -> list[str]:
        """What the body of the class needs."""
        lines = []
        if self.is_flag:
            name = quoted(self._source, self.attribute)
            lines.append(f"__constants__ = [{name}]  # TorchScript compiles one branch.")
        if self._default:
            lines.append(f"{self.attribute} = {False if self.is_flag else self._default.key}")
        return lines

    def rewrite_stores(self) -> list[Edit]:
        for store in self._stored.leaves:
            self._rewrite(store)
        saves = self.options.saves.items()
        saved = [
            insert_before(self._source, statement, lines) for statement, lines in saves if lines
        ]
        return [*self.edits, *self.options.edits, *saved]

    def _private_name(self) -> str:
        stored, audience = self._stored, self._audience
        if not (audience.inherited or (audience.shadowed and stored.name != "forward")):
            return self._names.fresh(stored.name, "choice")
        # Each class of a hierarchy keeps its own choice.
        prefix = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", stored.members.cls.node.name).lower()
        return self._names.fresh(prefix, stored.name, "choice")

    def _stays(self, leaf: Target) -> bool:
        if not self._audience.public:
            return self.in_place and not leaf.bound and leaf.kind is not Kind.LOOKUP
        holds = self._stored.members.holds(self._module, leaf.node)
        if leaf.kind is Kind.OTHER and holds is not Holds.PLAIN:
            raise Unfixable("other code needs its name, and a method would hide a layer in it")
        return leaf.kind in (Kind.OTHER, Kind.NONE)

    def _add_default(self) -> Option:
        """The option for an instance that stores nothing."""
        name, shadowed = self._stored.name, self._audience.shadowed
        callee = f"super().{name}"
        if shadowed and shadowed.owner == self._stored.members.cls:
            renamed, start = (
                self._names.fresh(name, "default"),
                self._source.span(shadowed.node).start,
            )
            header = re.compile(r"def\s+(\w+)").search(self._source.text, start)
            assert header is not None
            self.edits.append(Edit(Span(*header.span(1)), renamed))
            callee = f"self.{renamed}"
        return self.options.add(
            Option("default", callee, Signature.of([shadowed] if shadowed else []))
        )

    def _suits_flag(self) -> bool:
        """Whether a constant flag can pick `forward`, so that TorchScript skips the other arm."""
        stored, members = self._stored, self._stored.members
        if stored.name != "forward" or self._audience.resettable or len(self.options.all) != 2:
            return False
        if self._default and self._default.callee.startswith("super()"):
            return False  # TorchScript rejects that in any case.
        has_constants = members.class_variables("__constants__") or any(
            map(layer_name, members.foreign_bases)
        )
        methods_only = all(leaf.kind is Kind.METHOD for leaf in stored.all_leaves)
        return (
            methods_only
            and not has_constants
            and not stored.may_be_none
            and self.parameters() is not None
        )

    def _rewrite(self, store: Store) -> None:
        source, value = self._source, value_of(store)
        statement, leaves = self._module.statement(store.node), self._stored.leaves[store]
        keyed = [
            Edit(source.span(f.node), self._keys[f.node]) for f in leaves if f.node in self._keys
        ]
        saves = self.options.saves.setdefault(statement, [])
        is_whole = getattr(statement, "value", None) is value
        if self.in_place:
            self.edits += keyed
        elif any(leaf.node in self._kept for leaf in leaves):
            if keyed or value not in self._kept:
                assert value is not None
                if not is_whole or not stands_alone(source, statement):
                    raise Unfixable("its assignment cannot be split into branches")
                self.edits.append(replace_simple(source, statement, self._split(store, value)))
        elif self.is_needed or not is_whole or leaves[0].node is not value:
            saves += self._uncover(store)
            self.edits += [
                retarget(source, statement, store.node, f"self.{self.attribute}"),
                *keyed,
            ]
        elif lines := [*saves, *self._uncover(store)]:
            saves.clear()
            self.edits.append(replace_simple(source, statement, lines))
        else:
            block = [
                other for other in self._module.block(statement) if other not in self.options.moved
            ]
            self.edits.append(remove(source, statement, block, source.span(leaves[0].node)))

    def _split(self, store: Store, value: ast.expr) -> list[str]:
        """Statements that assign each leaf of a conditional expression to its own attribute."""
        if isinstance(value, ast.IfExp) and value.lineno == value.end_lineno:
            test = self._source.segment(value.test)
            return chain(
                [(test, self._split(store, value.body)), (None, self._split(store, value.orelse))]
            )
        if value in self._kept and value is not value_of(store):
            return [f"self.{self._stored.name} = {self._source.segment(value)}"]
        if value in self._keys:
            return [*self._uncover(store), f"self.{self.attribute} = {self._keys[value]}"]
        raise Unfixable("other code needs its name, and not every choice can be a method")

    def _uncover(self, store: Store) -> list[str]:
        """A statement that drops whatever the instance may hold in front of the dispatcher."""
        late = not self._stored.members.builds(store.method)
        earlier = any(not self._are_alternatives(node, store.node) for node in self._kept)
        if self._audience.public and (late or earlier or self._audience.inherited):
            return [f"self.__dict__.pop({quoted(self._source, self._stored.name)}, None)"]
        return []

    def _are_alternatives(self, first: ast.AST, second: ast.AST) -> bool:
        """Whether the two are in one assignment, or in different arms of one `if`."""
        left, right = ([node, *self._module.ancestors(node)] for node in (first, second))
        if any(isinstance(node, ast.For | ast.While) for node in right):
            return False
        fork = next(node for node in left if node in right)
        if isinstance(fork, ast.If):
            return set(fork.body).isdisjoint(left) != set(fork.body).isdisjoint(right)
        return isinstance(fork, ast.Assign | ast.AnnAssign)
