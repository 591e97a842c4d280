"""Each thing that a stored attribute can hold, as a key and a way to call it."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from codemods._replicas.closures import as_method, can_move, take_self
from codemods._replicas.signatures import Signature
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import Holds, Unfixable
from rewriter.analysis.replicas.names import Names
from rewriter.analysis.replicas.stored import Stored
from rewriter.analysis.replicas.targets import Kind, Target
from rewriter.analysis.scopes import FunctionNode
from rewriter.source.branches import cut, edited, has_multiline_string, lifted, quoted
from rewriter.source.edits import Edit


@dataclass
class Option:
    label: str
    callee: str
    signature: Signature | None = None
    leading: list[str] = field(default_factory=list)
    keywords: dict[str, str] = field(default_factory=dict)
    key: str = ""  # The literal that records this choice.

    def call(self, arguments: Sequence[str] = ()) -> str:
        """The call, with what a partial had fixed. The caller's keywords win, as they did."""
        given = {found[1] for text in arguments if (found := re.match(r"(\w+)\s*=(?!=)", text))}
        fixed = {name: value for name, value in self.keywords.items() if name not in given}
        unpacked = [text for text in arguments if text.startswith("**")]
        if fixed and unpacked:
            entries = [*(f'"{name}": {value}' for name, value in fixed.items()), *unpacked]
            rest = [*(t for t in arguments if t not in unpacked), f"**{{{', '.join(entries)}}}"]
        else:
            rest = [*arguments, *(f"{name}={value}" for name, value in fixed.items())]
        return f"{self.callee}({', '.join([*self.leading, *rest])})"


class Options:
    """The options of one attribute, with the edits and new methods that they need."""

    def __init__(self, stored: Stored, names: Names, choice: str, may_take_name: bool) -> None:
        self._stored, self._names, self._choice = stored, names, choice
        self._targets, self._module = stored.targets, stored.targets.module
        self._source = self._module.source
        self._may_take_name = may_take_name  # A closure can become the method of that name.
        self._options: dict[str, Option] = {}
        lookups = (leaf.node for leaf in stored.all_leaves if leaf.kind is Kind.LOOKUP)
        self._receivers = {
            self._targets.spell(n.args[0]) for n in lookups if isinstance(n, ast.Call)
        }
        self.lookup: Option | None = None  # It takes every key that no other option has.
        self.edits: list[Edit] = []
        self.methods: list[list[str]] = []
        self.moved: list[ast.stmt] = []  # Nested functions that became methods.
        self.saves: dict[ast.stmt, list[str]] = {}  # Statements to put before a statement.

    @property
    def all(self) -> list[Option]:
        return [*self._options.values(), *filter(None, [self.lookup])]

    def add(self, option: Option) -> Option:
        """Give the option a key, or return the earlier one that makes the same call."""
        if option.call() not in self._options:
            # Beside `getattr`, a key must not be a possible name.
            label = f"<{option.label}>" if self._receivers else option.label
            labels = itertools.chain([label], (f"{label}_{n}" for n in itertools.count(2)))
            keys = (quoted(self._source, text) for text in labels)
            option.key = next(k for k in keys if all(k != other.key for other in self.all))
            self._options[option.call()] = option
        return self._options[option.call()]

    def key(self, leaf: Target) -> str:
        """The text that takes the place of a leaf."""
        match leaf.kind, leaf.node:
            case Kind.NONE, _:
                return "None"
            case Kind.LOOKUP, ast.Call() as call:
                return self._lookup_key(call)
            case Kind.METHOD, ast.Attribute(value=owner, attr=name) if self._targets.spell(
                owner
            ) in self._receivers and not name.startswith("__"):
                return quoted(self._source, name)
            case Kind.PARTIAL, ast.Call() as call:
                return self.add(self._partial(call)).key
            case Kind.CLOSURE, node:
                return self.add(self._closure(node)).key
            case Kind.METHOD | Kind.FUNCTION, node if callee := self._targets.spell(node):
                return self.add(Option(self._label(callee), callee, self._signature(node))).key
        shown = self._source.segment(leaf.node).partition("(")[0]
        if leaf.kind is Kind.WRAPPED:
            raise Unfixable(f"`{shown}` wraps the method, and may keep state of its own")
        raise Unfixable(f"one choice, `{shown}`, cannot be named from another method")

    def _label(self, callee: str) -> str:
        """A callee's name, less what only repeats the attribute's."""
        name = (
            callee.removeprefix("self.")
            if callee.startswith("self.")
            else callee.rpartition(".")[2]
        )
        return name.strip("_").removeprefix(self._stored.name.strip("_") + "_")

    def _signature(self, node: ast.expr) -> Signature | None:
        if isinstance(node, ast.Attribute) and (owner := self._targets.members_of(node.value)):
            return Signature.of(owner.methods(node.attr))
        symbol = self._module.project.resolve(self._module, node)
        if symbol and isinstance(symbol.node, FunctionNode) and not symbol.node.decorator_list:
            return Signature(symbol.node)
        return None

    def _lookup_key(self, call: ast.Call) -> str:
        receiver, name, *default = call.args
        if len(self._receivers) > 1:
            raise Unfixable("it is looked up on more than one object")
        if any(isinstance(node, ast.Try) for node in self._module.ancestors(call)):
            raise Unfixable("a failed `getattr` may be caught")
        owner, text = self._targets.spell(receiver), self._source.segment(name)
        self.lookup = Option("", f"getattr({owner}, self.{self._choice})")
        if isinstance(name, ast.IfExp | ast.BoolOp | ast.NamedExpr) or "\n" in text:
            text = f"({text})"
        if not default:
            return text
        calls = (node for node in ast.walk(name) if isinstance(node, ast.Call))
        if any(getattr(node.func, "attr", "") not in ("format", "lower") for node in calls):
            raise Unfixable("its name would have to be worked out twice")
        fallback = self._targets.of(default[0])
        self._stored.may_be_none |= fallback.kind is Kind.NONE
        choice = f"{text} if hasattr({owner}, {text}) else {self.key(fallback)}"
        return choice if isinstance(self._module.parent(call), ast.stmt) else f"({choice})"

    def _partial(self, call: ast.Call) -> Option:
        function, *arguments = call.args
        keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        if len(keywords) < len(call.keywords) or any(isinstance(a, ast.Starred) for a in call.args):
            raise Unfixable("the arguments of the partial are unpacked")
        if not (callee := self._targets.spell(function)):
            raise Unfixable("the partial wraps something other than a method or function")
        signature = self._signature(function)
        words = itertools.chain(
            (p.name for p in (signature.parameters if signature else ())),
            itertools.repeat("argument"),
        )
        return Option(
            _selector(self._module, call) or self._label(callee),
            callee,
            Signature(signature.node, signature.skipped + len(arguments))
            if signature and not keywords
            else None,
            [self._argument(call, value, next(words)) for value in arguments],
            {name: self._argument(call, value, name) for name, value in keywords.items()},
        )

    def _argument(self, partial: ast.Call, value: ast.expr, word: str) -> str:
        """Text that gives, in any method, the value that an argument of a partial had."""
        if text := self._targets.spell(value):
            return text
        if self._targets.of(value).bound:
            raise Unfixable("an argument of the partial keeps `self` as well")
        text = self._source.segment(value)
        is_set = isinstance(value, ast.Name) and None not in self._module.reaching(value)
        if isinstance(self._module.parent(partial), ast.IfExp | ast.BoolOp) and not is_set:
            raise Unfixable(f"`{text}` would be evaluated where it was not before")
        text = f"({text})" if "\n" in text or isinstance(value, ast.NamedExpr) else text
        if self._targets.members.holds(self._module, value) is Holds.PLAIN:
            return self._save(partial, word, text)
        # Assigned as it is, a layer or parameter would gain a `state_dict` key.
        return self._save(partial, word, f"({text},)") + "[0]"

    def _save(self, leaf: ast.expr, word: str, text: str) -> str:
        """Keep a value in a new attribute, which must not be overwritten while it is needed."""
        module, statement = self._module, self._module.statement(leaf)
        stores = (module.statement(store.node) for store in self._stored.leaves)
        if statement not in stores and not self._stored.is_made_once(leaf):
            raise Unfixable("it is made in one place and stored in another")
        if module.scope(leaf) is not module.scope(statement):
            raise Unfixable("it is made in a comprehension")
        name = self._names.fresh(self._stored.name, word)
        lines = lifted(f"self.{name} = {text}", self._source.indent(statement.lineno))
        self.saves.setdefault(statement, []).extend(lines)
        return f"self.{name}"

    def _closure(self, leaf: ast.expr) -> Option:
        source, targets = self._source, self._targets
        (closure, *others), edits = targets.closures(leaf), take_self(targets, leaf)
        label = (
            _selector(self._module, leaf) or getattr(closure, "name", None) or _first_call(closure)
        )
        signature = None if others else Signature(closure)
        captured = [name for name in targets.captured(closure) if targets.alias(name) is name]
        if others or not can_move(targets, leaf, closure, captured):
            # It stays where it is, with the variables that it captured, and is told the module.
            if closure is not leaf:
                self.edits += edits
            elif has_multiline_string(closure):
                raise Unfixable("the lambda holds a string of several lines")
            text = edited(source, source.span(leaf), edits)
            kept = self._save(leaf, "function", f"({text})" if "\n" in text else text)
            return Option(label, kept, signature, ["self"])
        saved = {
            name: self._save(leaf, name, name) for name in dict.fromkeys(n.id for n in captured)
        }
        edits += [Edit(source.span(node), saved[node.id]) for node in captured]
        name = self._stored.name
        name = name if self._may_take_name else self._names.fresh(name, label)
        self.methods.append(as_method(source, closure, name, edits))
        if isinstance(closure, ast.FunctionDef):
            self.edits.append(cut(source, closure))
            self.moved.append(closure)
        return Option(label, f"self.{name}", signature)


def _selector(module: Module, leaf: ast.expr) -> str | None:
    """The author's own word for a choice: the string or flag that selects it."""
    parent, test = module.parent(leaf), None
    match parent, module.parent(parent):
        case ast.keyword(arg=word), _:
            return word
        case ast.Dict(keys=keys, values=values), _:
            test = keys[values.index(leaf)]
        case ast.IfExp(test=condition, body=body), _ if body is leaf:
            test = condition
        case ast.stmt(), ast.If(test=condition, body=block) if parent in block:
            test = condition
    match test:
        case (
            ast.Constant(value=str(word))
            | ast.Compare(ops=[ast.Eq()], comparators=[ast.Constant(value=str(word))])
            | ast.Name(id=word)
        ) if word.isidentifier() and word.isascii():
            return word
    return None


def _first_call(code: ast.AST) -> str:
    """A word for a lambda that nothing selects by name."""
    for node in ast.walk(code):
        match node:
            case ast.Call(func=ast.Attribute(attr=word) | ast.Name(id=word)) if word.strip("_"):
                return word.strip("_")
    return "plain"
