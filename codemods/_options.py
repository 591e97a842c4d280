"""For `stored-method`: each thing that an attribute can hold, as a key and a way to call it."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rewriter.analysis.calls import is_transparent
from rewriter.analysis.classes import Method
from rewriter.analysis.replicas.members import MODULE_INTERNALS, Holds, Members, Unfixable
from rewriter.analysis.replicas.stored import Stored
from rewriter.analysis.replicas.targets import Closure, Kind, Target, Targets
from rewriter.analysis.replicas.uses import uses_of
from rewriter.analysis.scopes import FunctionNode, parameters
from rewriter.source.branches import (
    block_end,
    cut,
    edited,
    has_multiline_string,
    indented,
    lifted,
    quoted,
)
from rewriter.source.edits import Edit
from rewriter.source.text import Source, Span


class Names:
    """New attribute names for one class, which nothing that can reach an instance uses."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._taken = set(MODULE_INTERNALS)
        for cls in members.relatives:
            self._taken.update(re.findall(r"\w+", cls.module.source.segment(cls.node)))

    def fresh(self, *words: str) -> str:
        stem = name = "_" + "_".join(word.strip("_") for word in words)
        number = 1
        while name in self._taken or uses_of(self._members, name):
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


@dataclass(frozen=True)
class Signature:
    """The parameters that a caller fills: those of a definition, less the first `skipped`."""

    node: FunctionNode | ast.Lambda
    skipped: int


@dataclass
class Option:
    label: str
    callee: str
    leading: list[str] = field(default_factory=list)
    keywords: dict[str, str] = field(default_factory=dict)
    signature: Signature | None = None
    key: str = ""  # The expression that records this choice.

    def call(self, arguments: Sequence[str]) -> str:
        """The call, with what a partial had fixed. The caller's keywords win, as they did."""
        given = {found[1] for text in arguments if (found := re.match(r"(\w+)\s*=(?!=)", text))}
        fixed = {name: value for name, value in self.keywords.items() if name not in given}
        if fixed and any(text.startswith("**") for text in arguments):
            entries = [f"{name!r}: {value}" for name, value in fixed.items()]
            entries += [text for text in arguments if text.startswith("**")]
            rest = [text for text in arguments if not text.startswith("**")]
            rest.append(f"**{{{', '.join(entries)}}}")
        else:
            rest = [*arguments, *(f"{name}={value}" for name, value in fixed.items())]
        return f"{self.callee}({', '.join([*self.leading, *rest])})"


def rebind(targets: Targets, closure: Closure) -> list[Edit]:
    """Edits after which a closure reaches the module through a `self` that it is given."""
    source = targets.module.source
    if any(parameter.arg == "self" for parameter in parameters(closure.args)):
        raise Unfixable("the stored function has a parameter named `self`")
    start = source.span(closure).start
    header = re.compile(r"lambda\b\s*|def\s+\w+\s*\(\s*").match(source.text, start)
    if header is None or getattr(closure, "decorator_list", None):
        raise Unfixable("the stored function has a decorator")
    text = "self, " if parameters(closure.args) else " self" if header[0] == "lambda" else "self"
    edits = [Edit.insert(header.end(), text)]
    defaults = [d for d in (*closure.args.defaults, *closure.args.kw_defaults) if d]
    if any(targets.is_state(default) or targets.of(default).bound for default in defaults):
        raise Unfixable("the stored function keeps part of the module in a default argument")
    for name in targets.captured(closure):
        if targets.alias(name) is not name and (path := targets.spell(name)):
            edits.append(Edit(source.span(name), path))
        elif targets.of(name).bound:
            raise Unfixable(f"it calls `{name.id}`, another function that keeps `self`")
    return edits


class Options:
    """The options of one attribute, with the edits and new methods that they need."""

    def __init__(self, stored: Stored, names: Names, choice: str, may_take_name: bool) -> None:
        self._stored, self._names, self._choice = stored, names, choice
        self._targets, self._module = stored.targets, stored.targets.module
        self._source: Source = self._module.source
        self._may_take_name = may_take_name
        self.edits: list[Edit] = []
        self.methods: list[list[str]] = []
        self.saves: dict[ast.stmt, list[str]] = {}  # Assignments to put before a statement.
        self.lookup: Option | None = None  # It takes every key that no other option has.
        self._options: dict[str, Option] = {}
        self._hoisted: dict[Closure, Option] = {}
        self._receivers = {
            self._targets.spell(leaf.node.args[0])
            for leaf in stored.all_leaves
            if leaf.kind is Kind.LOOKUP and isinstance(leaf.node, ast.Call)
        }

    @property
    def all(self) -> list[Option]:
        return [*self._options.values(), *filter(None, [self.lookup])]

    def add(self, option: Option) -> Option:
        """Give the option a key, or return the earlier one that makes the same call."""
        identity = option.call([])
        if identity not in self._options:
            # Beside `getattr`, a key must not be a possible name.
            label = f"<{option.label}>" if self._receivers else option.label
            taken = {other.key for other in self._options.values()}
            keys = (
                quoted(self._source, label + (f"_{n}" if n > 1 else ""))
                for n in range(1, len(taken) + 2)
            )
            option.key = next(key for key in keys if key not in taken)
            self._options[identity] = option
        return self._options[identity]

    def key(self, leaf: Target) -> str:
        """The text that takes the place of a leaf."""
        node = leaf.node
        if leaf.kind is Kind.NONE:
            return "None"
        if leaf.kind is Kind.LOOKUP and isinstance(node, ast.Call):
            return self._lookup_key(node)
        if leaf.kind is Kind.METHOD and isinstance(node, ast.Attribute):
            if self._targets.spell(node.value) in self._receivers and not node.attr.startswith(
                "__"
            ):
                return quoted(self._source, node.attr)
        return self.add(self._option(leaf)).key

    def _option(self, leaf: Target) -> Option:
        node = leaf.node
        if leaf.kind is Kind.PARTIAL and isinstance(node, ast.Call):
            return self._partial(node)
        if closure := self._targets.closure(node):
            if closure not in self._hoisted:
                self._hoisted[closure] = self._closure(node, closure)
            return self._hoisted[closure]
        if leaf.kind in (Kind.METHOD, Kind.FUNCTION) and (callee := self._targets.spell(node)):
            label = (
                callee.removeprefix("self.") if callee.count(".") > 1 else callee.rpartition(".")[2]
            )
            return Option(self._label(label), callee, signature=self._signature(node))
        shown = self._source.segment(node).partition("(")[0]
        if leaf.kind is Kind.WRAPPED:
            raise Unfixable(f"`{shown}` wraps the method, and may keep state of its own")
        raise Unfixable(f"one choice, `{shown}`, cannot be named from another method")

    def _label(self, name: str) -> str:
        """A method's name, less what only repeats the attribute's."""
        return name.strip("_").removeprefix(self._stored.name.strip("_") + "_")

    def _signature(self, node: ast.expr) -> Signature | None:
        owner = self._targets.members_of(node.value) if isinstance(node, ast.Attribute) else None
        if owner and isinstance(node, ast.Attribute):
            return signature_of(owner.methods(node.attr))
        symbol = self._module.project.resolve(self._module, node)
        if symbol and isinstance(symbol.node, FunctionNode) and not symbol.node.decorator_list:
            return Signature(symbol.node, 0)
        return None

    def _lookup_key(self, call: ast.Call) -> str:
        receiver, name, *default = call.args
        if len(self._receivers) > 1:
            raise Unfixable("it is looked up on more than one object")
        if any(isinstance(node, ast.Try) for node in self._module.ancestors(call)):
            raise Unfixable("a failed `getattr` may be caught")
        owner = self._targets.spell(receiver)
        self.lookup = Option("", f"getattr({owner}, self.{self._choice})")
        text = self._source.segment(name)
        text = f"({text})" if isinstance(name, ast.IfExp | ast.BoolOp) or "\n" in text else text
        if not default:
            return text
        calls = (node for node in ast.walk(name) if isinstance(node, ast.Call))
        if any(getattr(node.func, "attr", "") not in ("format", "lower") for node in calls):
            raise Unfixable("its name would have to be worked out twice")
        fallback = self._targets.of(default[0])
        self._stored.may_be_none |= fallback.kind is Kind.NONE
        choice = f"{text} if hasattr({owner}, {text}) else {self.key(fallback)}"
        return choice if self._is_whole_value(call) else f"({choice})"

    def _is_whole_value(self, node: ast.expr) -> bool:
        return isinstance(self._module.parent(node), ast.Assign | ast.AnnAssign | ast.Return)

    def _partial(self, call: ast.Call) -> Option:
        function, *arguments = call.args
        if any(isinstance(a, ast.Starred) for a in call.args) or not all(
            k.arg for k in call.keywords
        ):
            raise Unfixable("the arguments of the partial are unpacked")
        inner = self._targets.of(function)
        if inner.kind in (Kind.METHOD, Kind.FUNCTION) or self._targets.is_state(function):
            callee = self._targets.spell(function) or ""
        else:
            raise Unfixable("the partial wraps something other than a method or function")
        signature = self._signature(function)
        known = (
            [p.arg for p in parameters(signature.node.args)][signature.skipped :]
            if signature
            else []
        )
        words = [*known, *["argument"] * len(arguments)]
        return Option(
            self._hint(call) or self._label(callee.rpartition(".")[2]),
            callee,
            [self._kept(call, value, word) for value, word in zip(arguments, words, strict=False)],
            {k.arg: self._kept(call, k.value, k.arg) for k in call.keywords if k.arg},
            Signature(signature.node, signature.skipped + len(arguments))
            if signature and not call.keywords
            else None,
        )

    def _kept(self, leaf: ast.expr, value: ast.expr, word: str) -> str:
        """Text that gives, in any method, the value that an argument of a partial had."""
        if text := self._targets.spell(value):
            return text
        if self._targets.of(value).bound:
            raise Unfixable("an argument of the partial keeps `self` as well")
        text = self._source.segment(value)
        if isinstance(self._module.parent(leaf), ast.IfExp | ast.BoolOp) and not self._is_set(
            value
        ):
            raise Unfixable(f"`{text}` would be evaluated where it was not before")
        if self._targets.members.holds(self._module, value) is Holds.PLAIN:
            return self._save(leaf, word, text)
        # Assigned as it is, a layer or parameter would gain a `state_dict` key.
        return self._save(leaf, word, f"({text},)") + "[0]"

    def _is_set(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and None not in self._module.reaching(node)

    def _save(self, leaf: ast.expr, word: str, text: str) -> str:
        statement = self._module.statement(leaf)
        assigns = any(statement is self._module.statement(s.node) for s in self._stored.leaves)
        function = self._module.function(statement)
        once = function is not None and function.name == "__init__"
        if not (assigns or once or isinstance(statement, ast.Return)):
            raise Unfixable("it is made in one place and stored in another")
        name = self._names.fresh(self._stored.name, word)
        self.saves.setdefault(statement, []).extend(
            lifted(f"self.{name} = {text}", self._source.indent(statement.lineno))
        )
        return f"self.{name}"

    def _closure(self, leaf: ast.expr, closure: Closure) -> Option:
        source, edits = self._source, rebind(self._targets, closure)
        self._targets.require_single_use(closure, leaf)
        label = self._hint(leaf) or getattr(closure, "name", None) or self._called(closure)
        replaced = {edit.span for edit in edits}
        free = [n for n in self._targets.captured(closure) if source.span(n) not in replaced]
        signature = Signature(closure, 0)
        if self._can_move(leaf, closure, free):
            saved = {
                name: self._save(leaf, name, name) for name in dict.fromkeys(n.id for n in free)
            }
            edits += [Edit(source.span(node), saved[node.id]) for node in free]
            name = (
                self._stored.name
                if self._may_take_name
                else self._names.fresh(self._stored.name, label)
            )
            self.methods.append(self._as_method(name, closure, edits))
            return Option(label, f"self.{name}", signature=signature)
        # It stays where it is, with the variables that it captured, and is told the module.
        if has_multiline_string(closure) and closure is leaf:
            raise Unfixable("the lambda holds a string of several lines")
        self.edits += edits if closure is not leaf else []
        kept = self._save(leaf, "function", edited(source, source.span(leaf), edits))
        return Option(label, kept, ["self"], signature=signature)

    def _can_move(self, leaf: ast.expr, closure: Closure, free: list[ast.Name]) -> bool:
        """Whether the closure can be a method, with what it captured kept in attributes."""
        outside = [*closure.args.defaults, *filter(None, closure.args.kw_defaults)]
        if not all(isinstance(default, ast.Constant) for default in outside):
            return False
        if has_multiline_string(closure) or any(
            isinstance(n, ast.Nonlocal) for n in ast.walk(closure)
        ):
            return False
        # A closure sees the last value of a variable, and an attribute that at the store.
        return all(self._targets.is_settled(name, leaf) for name in free)

    def _as_method(self, name: str, closure: Closure, edits: list[Edit]) -> list[str]:
        source = self._source
        span, indent = source.span(closure), source.indent(closure.lineno)
        if isinstance(closure, ast.FunctionDef):
            self.edits.append(cut(source, closure))
            text = edited(source, Span(span.start, block_end(source, closure)), edits)
            return lifted(re.sub(r"def\s+\w+", f"def {name}", text, count=1), indent)
        body = source.span(closure.body)
        if source.comments(span) != source.comments(body):
            raise Unfixable("a comment in the lambda would be lost")
        arguments = ", ".join(filter(None, ["self", ast.unparse(closure.args)]))
        lines = lifted(edited(source, body, edits), source.indent(closure.body.lineno))
        if len(lines) > 1 and not isinstance(closure.body, ast.Call):
            lines = ["(", *indented(lines), ")"]
        return [f"def {name}({arguments}):", *indented([f"return {lines[0]}", *lines[1:]])]

    def _hint(self, leaf: ast.expr) -> str | None:
        """The author's own word for a choice: the string that selects it."""
        parent = self._module.parent(leaf)
        if isinstance(parent, ast.keyword):
            return parent.arg
        selector: ast.AST | None = None
        if isinstance(parent, ast.Dict):
            selector = parent.keys[parent.values.index(leaf)]
        elif isinstance(parent, ast.IfExp) and parent.body is leaf:
            selector = parent.test
        elif isinstance(parent, ast.stmt):
            branch = self._module.parent(parent)
            selector = branch.test if isinstance(branch, ast.If) and parent in branch.body else None
        match selector:
            case (
                ast.Constant(value=str(word))
                | ast.Compare(ops=[ast.Eq()], comparators=[ast.Constant(value=str(word))])
                | ast.Name(id=word)
            ) if word.isidentifier() and word.isascii():
                return word
        return None

    def _called(self, closure: Closure) -> str:
        """A word for a lambda: what it calls first."""
        for node in ast.walk(closure):
            match node:
                case ast.Call(func=ast.Attribute(attr=word) | ast.Name(id=word)) if word.strip("_"):
                    return word.strip("_")
        return "plain"


def signature_of(methods: list[Method]) -> Signature | None:
    """The signature that a method has in every class that defines it."""
    if len({(ast.dump(m.node.args), m.receiver is None) for m in methods}) != 1:
        return None
    if not all(is_transparent(method.owner.module, method.node) for method in methods):
        return None
    return Signature(methods[0].node, int(methods[0].receiver is not None))
