"""Makes the nodes of one iteration, each with its facts."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import arithmetic, families, operators
from rewriter.analysis.facts.call import Call
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.shapes import WHOLE
from rewriter.analysis.facts.sizes import Size
from rewriter.vectorize import graph as g
from rewriter.vectorize import hints
from rewriter.vectorize.graph import Axis, Info, Path, Style, Test, info
from rewriter.vectorize.refusal import Refusal, quote
from rewriter.vectorize.render import render_operand
from rewriter.vectorize.site import Operand, Site

SYMBOLS = dict(arithmetic.OPERATORS.values())
# Operators that may give back the memory of their operand.
VIEWS = frozenset(
    {
        *families.RESHAPES,
        *families.MOVES,
        *torch_api.CASTS,
        "T",
        "mT",
        "contiguous",
        "detach",
        "getitem",
        "unfold",
        g.LOAD,
        g.SELECT,
    }
)


def owns_memory(node: fx.Node) -> bool:
    return info(node).fact.fresh and g.operation(node) not in VIEWS


class Recorder:
    def __init__(self, site: Site) -> None:
        self.site, self.symbols = site, site.symbols
        self.graph = fx.Graph()
        self.axes: list[Axis] = []  # All levels, in the order in which they were opened.
        self.loops: tuple[Axis, ...] = ()  # Those that are open.
        self.path: Path = ()
        self.syntax: ast.expr | ast.stmt = site.statement
        self._texts: dict[str, fx.Node] = {}

    def refuse(self, reason: str) -> Refusal:
        return Refusal(reason, self.syntax)

    def refuse_code(self, complaint: str) -> Refusal:
        """A refusal that starts by quoting the code being traced."""
        return self.refuse(f"{quote(self.syntax)} {complaint}")

    @contextmanager
    def nested(self, *tests: Test) -> Iterator[None]:
        """Record under some more tests. Levels and tests that are opened within end with it."""
        around = self.loops, self.path
        self.path += tests
        yield
        self.loops, self.path = around

    def fact(self, value: Any) -> Fact:
        if isinstance(value, fx.Node):
            return self.symbols.settled(info(value).fact)
        if isinstance(value, tuple | list):
            return Fact.sequence([self.fact(item) for item in value])
        return Fact.literal(value)

    def is_varying_number(self, node: fx.Node) -> bool:
        return bool(info(node).axes) and self.fact(node).is_number

    def nodes(self, *operations: str) -> list[fx.Node]:
        """The nodes of some operations, in order."""
        return [node for node in self.graph.nodes if g.operation(node) in operations]

    def operand(self, node: fx.Node) -> Operand | None:
        """The free variable that a node is, if it is one."""
        return self.site.operands.get(info(node).spelling) if node.op == "placeholder" else None

    def accessed(self, node: fx.Node) -> Operand | None:
        """The free variable that a load or store goes to, if it is one."""
        return self.operand(g.operand(node)) if g.operation(node) in (g.LOAD, g.STORE) else None

    def text(self, spelling: str, fact: Fact, target: str = "operand") -> fx.Node:
        if spelling not in self._texts:
            details = Info(Style.TEXT, spelling, fact, syntax=self.syntax)
            self._texts[spelling] = g.add(self.graph, target, details)
        return self._texts[spelling]

    def literal(self, value: Any, spelling: str | None = None) -> fx.Node:
        return self.text(spelling or repr(value), Fact.literal(value), "literal")

    def dtype(self, name: str) -> fx.Node:
        """One of torch's dtypes, or `default`."""
        if name == "default":
            spelling = self.site.spell("torch.get_default_dtype") + "()"
        else:
            spelling = self.site.spell(f"torch.{name}")
        return self.text(spelling, Fact(Kind.DTYPE, dtype=name), "literal")

    def integer(self, size: Size) -> fx.Node:
        """A node for a bound that does not vary."""
        node = self.text(render_operand(size), Fact.integer(self.site.meaning(size)), "literal")
        info(node).size = size
        return node

    def add(
        self,
        target: str,
        style: Style,
        spelling: str,
        fact: Fact,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> fx.Node:
        axes = g.axes_of(arguments, keywords)
        details = Info(style, spelling, fact, axes, syntax=self.syntax, path=self.path)
        details.loops = self.loops
        return g.add(self.graph, target, details, arguments, keywords)

    def across(self, target: str, value: fx.Node, over: tuple[Axis, ...], fact: Fact) -> fx.Node:
        """A node that takes in all the trips of some axes."""
        node = self.add(target, Style.FUNCTION, target, fact, [value])
        info(node).over = over
        info(node).axes -= set(over)
        return node

    def apply(
        self,
        name: str,
        style: Style,
        spelling: str,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None = None,
    ) -> fx.Node:
        """A call of one of torch's operators."""
        named = {key: self.fact(value) for key, value in (keywords or {}).items()}
        call = Call(name, [self.fact(a) for a in arguments], named, self.symbols)
        fact = operators.apply(call)
        in_place = "inplace" in named and named["inplace"].constant is not False
        if fact is None or in_place:
            raise self.refuse_code(f"is a form of `{name}` that is not handled")
        return self.add(name, style, spelling, fact, arguments, keywords)

    def method(self, name: str, *arguments: Any, **keywords: Any) -> fx.Node:
        return self.apply(name, Style.METHOD, name, arguments, keywords)

    def function(self, name: str, *arguments: Any, **keywords: Any) -> fx.Node:
        spelling = self.site.spell(f"torch.{name}")
        return self.apply(name, Style.FUNCTION, spelling, arguments, keywords)

    def builtin(self, name: str, argument: fx.Node, fact: Fact) -> fx.Node:
        """A call of `int`, `len` or the like, which the user's code only implies."""
        spelling = self.site.spell(f"builtins.{name}")
        return self.add(g.PYTHON + name, Style.FUNCTION, spelling, fact, [argument])

    def as_int(self, node: fx.Node, checked: bool) -> fx.Node:
        """A bound of a range or slice as a Python int. Operands in it are taken to be ints."""
        for text in self.unknown_operands(node):
            self.site.narrow(text, Kind.INT, checked)
        return self.builtin("int", node, self.symbols.unknown(Kind.INT))

    def operator(self, name: str, *operands: Any) -> fx.Node:
        """One of Python's operators, by torch's name for it."""
        nodes = [self.literal(o) if isinstance(o, int | float) else o for o in operands]
        if not all(isinstance(node, fx.Node) for node in nodes):
            raise self.refuse_code("works on something that is not a number")
        if any(map(self.is_varying_number, nodes)):
            for node in nodes:
                if name == "eq" and self._looks_like_labels(node):
                    self.require_tensor(node)
                self.require_number_or_tensor(node)
        fact = arithmetic.result(name, [self.fact(node) for node in nodes], self.symbols)
        node = self.add(name, Style.OPERATOR, SYMBOLS[name], fact, nodes)
        sizes = self.sizes(nodes)
        if sizes and fact.within(WHOLE):
            info(node).size = arithmetic.exact_value(name, sizes)
        return node

    def _looks_like_labels(self, node: fx.Node) -> bool:
        """In `labels == c`, an operand of unknown type is likelier a tensor than a number."""
        if node.op != "placeholder" or not self.unknown_operands(node):
            return False
        return hints.is_labels(self.site, info(node).spelling)

    def sizes(self, nodes: Sequence[fx.Node]) -> list[Size] | None:
        """The `size` of each node, if all have one."""
        sizes = [size for size in map(self.size, nodes) if size]
        return sizes if len(sizes) == len(nodes) else None

    def size(self, node: Any) -> Size | None:
        """A whole number as a polynomial of counters and source text."""
        if not isinstance(node, fx.Node):
            return None
        details = info(node)
        if details.size or details.axes or not details.fact.within(WHOLE):
            return details.size
        if type(details.fact.constant) is int and node.target == "literal":
            return Size.of(details.fact.constant)
        # What takes in the trips of an axis has no text until it is batched.
        if details.fact.value is None or any(info(n).over for n in g.upstream(node)):
            return None
        text = render_operand(node)
        self.site.meanings.setdefault(text, details.fact.value)
        return Size.of(text)

    def unknown_operands(self, node: fx.Node) -> list[str]:
        """The operands to blame where it is not known if a value is a number or a tensor."""
        fact = self.fact(node)
        if fact.is_tensor or fact.is_number:
            return []
        if self.operand(node):
            return [info(node).spelling]
        if g.operation(node) == "getitem":  # What has items is no number.
            self.require_tensor(g.operand(node))
        return [text for source in node.all_input_nodes for text in self.unknown_operands(source)]

    def require_number_or_tensor(self, node: fx.Node) -> None:
        """Python's numbers need other code than tensors do, so one of the two has to be picked."""
        fact = self.fact(node)
        for text in self.unknown_operands(node):
            self.site.narrow(text, WHOLE, checked=True)
        if not (fact.is_tensor or fact.is_number):
            raise self.refuse(f"the type of {g.shown(node)} is not known")

    def require_tensor(self, node: fx.Node, shown: bool = False) -> None:
        """`shown` says that the code uses the value in a way that only a tensor allows."""
        fact = self.fact(node)
        if fact.within(Kind.TENSOR | Kind.NONE) and fact.kind != Kind.NONE:
            return
        if self.operand(node) and fact.kind & Kind.TENSOR:
            self.site.narrow(info(node).spelling, Kind.TENSOR, checked=not shown)
        if shown and fact.kind & Kind.TENSOR:
            info(node).fact = replace(fact, kind=Kind.TENSOR)
            return
        what = {Kind.LIST: "is a list", Kind.ARRAY: "is a numpy array"}.get(fact.kind)
        raise self.refuse(f"{g.shown(node)} {what or 'is not known to be a tensor'}")

    def spell_size(self, known: Size | None) -> Size | None:
        """Source text for a size from the facts, if the operands allow it."""
        if known is None:
            return None
        dims = self._operand_dims()
        if known.constant is None and known in dims:
            return self.dim_size(*dims[known])
        texts = {meaning: Size.of(text) for text, meaning in self.site.meanings.items()}
        symbols = [Size.of(atom) for atom in known.atoms() if isinstance(atom, str)]
        texts |= {s: self.dim_size(*dims[s]) for s in symbols if s in dims and s not in texts}
        if not all(symbol in texts for symbol in symbols):
            return None
        return known.substitute(lambda symbol: texts[Size.of(symbol)])

    def _operand_dims(self) -> dict[Size, tuple[fx.Node, int]]:
        """For each size, the first operand that has it, and in which dim."""
        tensors = [node for node in reversed(self._texts.values()) if self.fact(node).is_tensor]
        return {
            size: (node, dim)
            for node in tensors
            for dim, size in enumerate(self.fact(node).shape.dims)
        }

    def dim_size(self, tensor: fx.Node, dim: int) -> Size:
        """Source text for one size of a tensor that does not vary."""
        known = self.fact(tensor).shape.size(dim) or self.symbols.size()
        if name := self.site.variable_holding(known):
            return self.size(self.text(*self.site.operand(name))) or known
        text = f"{render_operand(tensor)}.shape[{dim}]"
        self.site.meanings[text] = known
        return Size.of(text)

    def open_axis(self, name: str, count: Size) -> Axis:
        axis = Axis(name, f"#{len(self.axes)}", count)
        self.site.add_axis(axis)
        self.axes.append(axis)
        self.loops += (axis,)
        return axis

    def counter(self, axis: Axis, size: Size, name: str = "") -> fx.Node:
        """An int that is linear in an axis's counter."""
        node = self.add(g.COUNTER, Style.FUNCTION, g.COUNTER, Fact.integer(self.site.meaning(size)))
        details = info(node)
        details.axes, details.size, details.hint = frozenset([axis]), size, name
        details.path = ()  # It has a value on every trip.
        return node
