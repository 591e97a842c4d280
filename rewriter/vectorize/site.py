"""The place of one loop: the names in use there, its operands, and what is taken for granted."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass, field, replace

from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.infer import Facts
from rewriter.analysis.facts.sizes import ZERO, Size, never_negative
from rewriter.analysis.module import Module
from rewriter.vectorize.graph import Axis, varies
from rewriter.vectorize.refusal import NeedsFacts, Refusal


class Retrace(Exception):
    """Something was learnt about an operand that earlier nodes depend on."""


@dataclass
class Operand:
    """A free variable of the loop: a name, an attribute or an item of a container."""

    text: str  # As code at the loop spells it.
    syntax: ast.expr
    declared: Fact  # What the source shows before the loop is entered.
    kind: Kind  # What the rewrite takes it to be.
    checked: bool = False  # A run-time check has to establish `kind`.
    insisted: bool = False  # No use of it in the loop can make that check needless.
    rank: int | None = None  # A rank that a run-time check has to establish.
    index: bool = False  # Its elements serve only as indices.
    integers: bool = False  # Its elements go into an index with no cast, so they are integers.
    converted: bool = False  # It may be a numpy array, so the rewrite makes a tensor of it.
    tied_device: str = ""  # Where it is, should it be a tensor.

    @property
    def may_be_a_list(self) -> bool:
        """Whether it is taken for a tensor on the strength of a check alone."""
        return self.checked and self.kind == Kind.TENSOR and not self.declared.within(Kind.SHAPED)

    @property
    def may_be_an_empty_vector(self) -> bool:
        """`torch.tensor([])` often stands for a table with no rows, though it has one dim."""
        shape = self.declared.shape
        return (
            self.rank is None
            and bool(self.kind & Kind.SHAPED and shape.rest)
            and len(shape.dims) < 2
        )


@dataclass
class Site:
    module: Module
    statement: ast.stmt
    # Whether any likely fact may be assumed, where the default allows only types.
    bold: bool = False
    may_map: bool = True  # Whether `torch.vmap` may stand in where broadcasting needs more facts.
    likely: bool = False  # Whether likely facts may join a type check that is needed anyway.
    results: tuple[str, ...] = ()  # Variables that the loop changes and later code reads.
    loop_names: frozenset[str] = frozenset()  # The loop's own variables, which are free for reuse.
    operands: dict[str, Operand] = field(default_factory=dict)
    assumptions: dict[str, Size] = field(
        default_factory=dict
    )  # Conditions, as sizes that are >= 0.
    imports: dict[str, str] = field(default_factory=dict)
    # By how they are called, each with what its `self` is called at the loop.
    helpers: dict[str, tuple[ast.FunctionDef, str]] = field(default_factory=dict)
    needs_torch_import: bool = False

    def __post_init__(self) -> None:
        self.facts = Facts(self.module, self.statement)
        self.facts.learn_bounds()
        self.symbols = self.facts.symbols
        self._visible = self.module.visible_names(self.statement)
        self.begin()

    def begin(self) -> None:
        """Forget what belongs to one attempt at tracing."""
        self._taken = set(self._visible)
        self.meanings: dict[str, Size] = {}  # Source text and counters, in the facts' symbols.
        self.definitions: dict[str, Size] = {}  # Bounds that get a name of their own.
        self.bounds: list[Size] = []  # At least 0 wherever the new code runs.
        self._while_running: dict[Axis, list[Size]] = {}  # At least 0 on each trip of an axis.
        self.needs_trips: set[Axis] = set()  # The new code would fail if these axes were empty.
        self.needs_positive: list[Size] = []  # The loop does nothing unless these are above 0.
        self.never_empty: set[Axis] = set()  # The old code would fail if these were.

    def operand(self, node: ast.expr, text: str = "", on_entry: bool = False) -> tuple[str, Fact]:
        """`on_entry` is for a variable that the loop changes."""
        text = text or ast.unparse(node)
        if text not in self.operands:
            version = self.module.flow(node).version(text, self.statement) if on_entry else None
            fact = (
                replace(self.facts.version(version), fresh=False)
                if on_entry
                else self.facts.of(node)
            )
            if text != ast.unparse(node) and not fact.layer:  # Two children share only their class.
                fact = self.symbols.loosened(fact)
            self.operands[text] = Operand(text, node, fact, fact.kind)
        found = self.operands[text]
        return text, self.symbols.settled(replace(found.declared, kind=found.kind))

    def variable_holding(self, size: Size) -> ast.Name | None:
        """A local variable that the user already has for a size."""
        flow = self.module.flow(self.statement)
        for name, version in flow.reads.items():
            current = version is not None and version is flow.version(name.id, self.statement)
            if current and name.id not in self.loop_names and name.lineno <= self.statement.lineno:
                fact = self.facts.of(name)
                if fact.kind == Kind.INT and fact.value == size:
                    return name
        return None

    def setting(self, test: ast.expr) -> tuple[str, Fact]:
        """A test that does not vary and is taken whole, as a bool."""
        text, fact = ast.unparse(test), Fact(Kind.BOOL)
        self.operands.setdefault(text, Operand(text, test, fact, fact.kind))
        written = self.module.source.segment(test)
        return (written if len(written.splitlines()) == 1 else text), fact

    @property
    def has_checks(self) -> bool:
        return self.bold or any(found.checked for found in self.operands.values())

    def narrow(self, text: str, kind: Kind, checked: bool) -> None:
        """Take an operand to be of a type, and trace again."""
        found = self.operands[text]
        if not found.kind & kind:
            raise Refusal(f"`{text}` is used both as a number and as a tensor", found.syntax)
        if found.kind in kind:  # Tracing again would only lead back here.
            raise Refusal(f"the type of what is made from `{text}` is not known", found.syntax)
        found.kind, found.checked = found.kind & kind, checked
        raise Retrace

    def assume_rank(self, text: str, rank: int) -> None:
        self.operands[text].rank = rank
        self.symbols.learn_rank(self.operands[text].declared.shape, rank)

    def insist_on_rank(self, text: str, rank: int, at: ast.expr | ast.stmt) -> None:
        """Take an operand to have a rank, where a check is allowed, and trace again."""
        found = self.operands.get(text)
        if found is None or found.rank is not None or not (self.likely and self.has_checks):
            raise NeedsFacts(f"the rank of `{text}` is not known", at)
        self.assume_rank(text, rank)
        raise Retrace

    def meaning(self, size: Size) -> Size:
        return size.substitute(self.meanings.__getitem__)

    def equal(self, size: Size, known: Size | None) -> bool:
        """Whether source text has the value of a size from the facts."""
        return known is not None and self.meaning(size) == known

    def add_axis(self, axis: Axis) -> None:
        counter = self.meanings[axis.symbol] = self.symbols.size()
        count = self.meaning(axis.count)
        self._while_running[axis] = [count - counter - 1, count - 1]

    def shows(self, known: Size, running: bool = True) -> bool:
        """Whether a size from the facts is at least 0: always, or while the body runs.

        A proof may rest on some level having trips. The new code then has to test for that.
        """
        given = [*self.symbols.at_least_zero, *self.assumptions.values()]
        if not running:
            return never_negative(known, given)
        atoms = {Size.of(atom) for atom in known.atoms()}
        own = [axis for axis in self._while_running if self.meanings[axis.symbol] in atoms]
        others = [axis for axis in self._while_running if axis not in own]

        def follows(axes: list[Axis]) -> bool:
            bounds = (bound for axis in own + axes for bound in self._while_running[axis])
            return never_negative(known, [*given, *self.bounds, *bounds])

        if not follows(others):
            return False
        self.needs_trips.update(next(a for a in ([], *([o] for o in others), others) if follows(a)))
        return True

    def proves(self, size: Size, running: bool = True) -> bool:
        """The same for a size in source text."""
        return self.shows(self.meaning(size), running)

    def require(self, size: Size, condition: str, at: ast.expr | ast.stmt | None) -> None:
        """Insist that a size be at least 0. Unless that is shown, it has to be assumed."""
        if self.proves(size):
            return
        if varies(size):
            raise Refusal(f"the source does not show that `{condition}` on every trip", at)
        self.assume(condition, at, self.meaning(size))

    def assume(self, condition: str, at: ast.expr | ast.stmt | None, size: Size = ZERO) -> None:
        """Add a likely fact to the run-time check, where that is allowed."""
        if not (self.bold or self.likely):
            raise NeedsFacts(f"the source does not show that `{condition}`", at)
        self.assumptions[condition] = size

    def new_name(self, *wishes: str) -> str:
        numbered = (f"{wishes[0]}_{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain(wishes, numbered) if n not in self._taken)
        self._taken.add(name)
        return name

    def is_free(self, name: str) -> bool:
        """Whether a name hides none of the user's."""
        return name in self.loop_names or name not in self._visible

    def define(self, size: Size, *wishes: str) -> Size:
        """Give a long bound a name."""
        for name, known in self.definitions.items():
            if known == size:
                return Size.of(name)
        name = self.new_name(*wishes)
        self.definitions[name], self.meanings[name] = size, self.meaning(size)
        return Size.of(name)

    def spell(self, dotted: str) -> str:
        """How to write a builtin, or something of torch's, here."""
        text = self.module.spelling(dotted, self.statement)
        if text is None and dotted.startswith("torch.") and "torch" not in self._visible:
            self.needs_torch_import, text = True, dotted
        if text is None:
            hidden = "torch" if dotted.startswith("torch.") else dotted.partition(".")[2]
            raise Refusal(f"the rewrite needs `{hidden}`, which means something else here")
        self.note_import(text, dotted)
        return text

    def note_import(self, text: str, dotted: str) -> None:
        """Tell the verifier what the first name of a dotted spelling stands for."""
        root, _, rest = text.partition(".")
        if not dotted.startswith("builtins."):
            self.imports[root] = dotted.removesuffix(rest and f".{rest}")
