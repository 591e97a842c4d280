"""For `stored-method`: record the choice where it was stored, and branch on it at the call."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence

from codemods._options import Names, Option, Options, Signature, signature_of
from codemods._replicas import Rewrite
from rewriter.analysis.classes import Store
from rewriter.analysis.replicas.audience import Audience
from rewriter.analysis.replicas.layers import layer_name
from rewriter.analysis.replicas.members import Holds, Unfixable, call_of, value_of
from rewriter.analysis.replicas.stored import Stored
from rewriter.analysis.replicas.targets import Kind, Target
from rewriter.analysis.replicas.uses import How, Use, scripts_models
from rewriter.analysis.scopes import Comprehension
from rewriter.source.branches import (
    chain,
    edited,
    indented,
    insert_after,
    insert_before,
    quoted,
    remove,
    replace_simple,
)
from rewriter.source.edits import Edit
from rewriter.source.statements import render, stands_alone, with_comment
from rewriter.source.text import Span

_LINE_LENGTH = 100


class Dispatch:
    """The rewrite of one attribute. Raises `Unfixable`."""

    def __init__(self, stored: Stored, uses: list[Use]) -> None:
        if stored.obstacle:
            raise Unfixable(stored.obstacle)
        audience, names = Audience.of(stored, uses), Names(stored.members)
        self._stored, self._audience, self._names = stored, audience, names
        self._name, self._cls = stored.name, stored.members.cls
        self._module, self._source = self._cls.module, self._cls.module.source
        self._flag: Option | None = None  # The option for which a constant choice is true.
        self.edits: list[Edit] = []
        self.caveat: str | None = None  # What the rewrite may change, which makes it unsafe.

        leaves = stored.all_leaves
        # Each class of a hierarchy keeps its own choice.
        layered = audience.inherited or (audience.shadowed and self._name != "forward")
        prefix = (
            [re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self._cls.node.name).lower()] if layered else []
        )
        self._choice = names.fresh(*prefix, self._name, "choice")
        alone = len(leaves) == 1 and not (stored.may_be_none or self._has_default)
        self._options = Options(stored, names, self._choice, alone and not audience.resettable)
        self._kept = [leaf for leaf in leaves if self._stays(leaf)]
        self._keys = {
            leaf.node: self._options.key(leaf) for leaf in leaves if leaf not in self._kept
        }
        self._custom = self._add_custom()
        self._default = self._add_default()
        self._choose_flag()

    def rewrite(self) -> Rewrite:
        stored = self._stored
        for store in stored.leaves:
            self._rewrite_store(store)
        self._rewrite_reads()
        self.edits += self._options.edits
        for statement, lines in self._options.saves.items():
            self.edits.append(insert_before(self._source, statement, lines))
        if lines := [line for method in self._options.methods for line in ("", *method)]:
            self.edits.append(
                insert_after(self._source, next(iter(stored.leaves)).method.node, lines)
            )
        return Rewrite(self.edits, self.caveat)

    @property
    def _has_default(self) -> bool:
        audience = self._audience
        inherits_forward = self._name == "forward" and self._stored.members.foreign_bases
        return bool(audience.shadowed or audience.inherited or inherits_forward)

    @property
    def _needs_choice(self) -> bool:
        options = self._options
        return len(options.all) > 1 or bool(
            options.lookup or self._kept or self._stored.may_be_none
        )

    def _stays(self, leaf: Target) -> bool:
        """Whether a leaf is still assigned to the attribute, as only that keeps its meaning."""
        if not self._audience.public:
            return leaf.kind is Kind.OTHER
        if (
            leaf.kind is Kind.OTHER
            and self._stored.members.holds(self._module, leaf.node) is not Holds.PLAIN
        ):
            raise Unfixable(
                "other code needs its name, and a method would hide the layer it can hold"
            )
        return leaf.kind in (Kind.OTHER, Kind.NONE)

    def _add_custom(self) -> Option | None:
        if self._audience.public:  # There, what stays hides the dispatcher.
            if self._stored.may_be_none and not any(leaf.kind is Kind.NONE for leaf in self._kept):
                raise Unfixable("other code needs its name, and it can be None")
            return None
        return self._options.add(Option("custom", f"self.{self._name}")) if self._kept else None

    def _add_default(self) -> Option | None:
        """The option for an instance that stores nothing."""
        if not self._has_default:
            return None
        shadowed, callee = self._audience.shadowed, f"super().{self._name}"
        if shadowed and shadowed.owner == self._cls:
            name = self._names.fresh(self._name, "default")
            header = re.compile(r"def\s+(\w+)").search(
                self._source.text, self._source.span(shadowed.node).start
            )
            assert header is not None
            self.edits.append(Edit(Span(*header.span(1)), name))
            callee = f"self.{name}"
        signature = signature_of([shadowed]) if shadowed else None
        return self._options.add(Option("default", callee, signature=signature))

    def _choose_flag(self) -> None:
        """Keep TorchScript from compiling a branch that it did not see before.

        It rejects any stored method but `forward`, and passes over the untaken arm of an `if`
        only where the test is a constant that is true or false.
        """
        options, members = self._options.all, self._stored.members
        leaves = self._stored.all_leaves
        if self._name == "forward":
            scripted = self._default is not None or any(
                leaf.kind in (Kind.METHOD, Kind.LOOKUP) for leaf in leaves
            )
        else:
            scripted = any(not leaf.bound and leaf.kind is not Kind.METHOD for leaf in leaves)
        plain = all(leaf.kind is Kind.METHOD for leaf in leaves) and not self._audience.resettable
        if scripted and plain and len(options) == 2 and self._parameters() and self._owns_constants:
            self._flag = options[0]
            self._choice = self._names.fresh("use", options[0].label.replace(".", "_"))
            self._keys = {node: str(key == options[0].key) for node, key in self._keys.items()}
        elif scripted and self._needs_choice and scripts_models(members):
            self.caveat = "TorchScript would have to compile every branch"

    @property
    def _owns_constants(self) -> bool:
        members = self._stored.members
        is_layer = any(map(layer_name, members.foreign_bases))
        return not is_layer and not members.class_variables("__constants__")

    def _rewrite_store(self, store: Store) -> None:
        source, value = self._source, value_of(store)
        statement = self._module.statement(store.node)
        assert value is not None
        leaves = self._stored.leaves[store]
        replaced = [
            Edit(source.span(leaf.node), self._keys[leaf.node])
            for leaf in leaves
            if leaf.node in self._keys
        ]
        for edit in replaced:
            if source.comments(edit.span) and not self._options.methods:
                raise Unfixable("a comment in it would be lost")
        whole = isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is value
        if any(leaf in self._kept for leaf in leaves):
            if not whole:
                raise Unfixable("it is assigned together with something else")
            self._split(statement, value, replaced)
            return
        uncover = self._uncover(store)
        if not self._needs_choice and whole and leaves[0].node is value:
            lines = [*self._options.saves.pop(statement, []), *uncover]
            if lines:
                self._replace(statement, lines)
            else:
                self.edits.append(remove(source, statement, self._module.block(statement)))
            return
        if uncover:
            self._options.saves.setdefault(statement, []).extend(uncover)
        end = statement.annotation if isinstance(statement, ast.AnnAssign) else store.node
        target = Span(source.span(store.node).start, source.span(end).end)
        self.edits += [Edit(target, f"self.{self._choice}"), *replaced]

    def _uncover(self, store: Store) -> list[str]:
        """A statement that drops whatever the instance holds in front of the dispatcher."""
        audience = self._audience
        late = not self._stored.members.builds(store.method)
        earlier = any(not self._excludes(leaf.node, store.node) for leaf in self._kept)
        if audience.public and (late or earlier or audience.inherited):
            return [f"self.__dict__.pop({quoted(self._source, self._name)}, None)"]
        return []

    def _excludes(self, first: ast.AST, second: ast.AST) -> bool:
        """Whether the two are in different arms of one `if`, outside any loop."""
        above = [second, *self._module.ancestors(second)]
        path = [first, *self._module.ancestors(first)]
        fork = next(node for node in path if node in above)
        if not isinstance(fork, ast.If) or any(isinstance(n, ast.For | ast.While) for n in above):
            return False
        return (path[path.index(fork) - 1] in fork.body) != (
            above[above.index(fork) - 1] in fork.body
        )

    def _split(self, statement: ast.stmt, value: ast.expr, replaced: list[Edit]) -> None:
        """Give each leaf that stays an assignment of its own."""
        source, kept = self._source, {leaf.node for leaf in self._kept}
        store = next(s for s in self._stored.leaves if self._module.statement(s.node) is statement)
        if value in kept:
            if self._custom:
                self._record_custom(statement, value)
            return
        done: set[ast.expr] = set()

        def assign(node: ast.expr) -> list[str]:
            text = edited(source, source.span(node), replaced)
            match node:
                case ast.IfExp() if not kept.isdisjoint(ast.walk(node)):
                    test = source.segment(node.test)
                    return chain([(test, assign(node.body)), (None, assign(node.orelse))])
                case ast.BoolOp(values=[ast.Name() as first, second]) if first in kept:
                    return chain([(first.id, assign(first)), (None, assign(second))])
            if "\n" in text or "\r" in text:
                raise Unfixable("its assignment is too long to split into branches")
            if node not in kept:
                return [*self._uncover(store), f"self.{self._choice} = {text}"]
            done.add(node)
            record = [f"self.{self._choice} = {self._custom_key(node)}"] if self._custom else []
            return [f"self.{self._name} = {text}", *record]

        lines = assign(value)
        if any(leaf.node in kept - done for leaf in self._stored.leaves[store]):
            raise Unfixable(
                "it is picked from among layers or arguments, which must stay as they are"
            )
        if not stands_alone(source, statement) or source.comments(source.span(statement)):
            raise Unfixable("its assignment cannot be split into branches")
        self.edits += [edit for edit in replaced if not _within(edit.span, source.span(statement))]
        self._replace(statement, [*self._options.saves.pop(statement, []), *lines])

    def _record_custom(self, statement: ast.stmt, value: ast.expr) -> None:
        line = f"self.{self._choice} = {self._custom_key(value)}"
        if stands_alone(self._source, statement):
            end = with_comment(self._source, statement).end
            self.edits.append(
                Edit.insert(
                    end,
                    render(self._source, ["", line], self._source.indent(statement.lineno), end),
                )
            )
        else:
            self.edits.append(Edit.insert(self._source.span(statement).end, f"; {line}"))

    def _custom_key(self, value: ast.expr) -> str:
        assert self._custom is not None
        tested = any(use.how in (How.NONE_TEST, How.TRUTH_TEST) for use in self._audience.own)
        if not tested or (
            isinstance(value, ast.Call)
            and self._stored.members.holds(self._module, value) is Holds.REGISTERED
        ):
            return self._custom.key
        return f"None if self.{self._name} is None else {self._custom.key}"

    def _replace(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        self.edits.append(replace_simple(self._source, statement, lines))

    def _rewrite_reads(self) -> None:
        options, audience = self._options.all, self._audience
        if options[0].callee == f"self.{self._name}" and len(options) == 1 and not self._custom:
            return  # The closure became a method of that name.
        if audience.public:
            self._add_dispatcher(self._name)
            return
        tests = [use for use in audience.own if use.how in (How.NONE_TEST, How.TRUTH_TEST)]
        if self._custom and any(use.how is How.TRUTH_TEST for use in tests):
            raise Unfixable("its truth is tested, and it can hold an object that is false")
        if tests and not self._needs_choice:
            self._add_dispatcher(self._name)
            return
        self.edits += [Edit(self._source.span(use.node), f"self.{self._choice}") for use in tests]
        reads = [use for use in audience.own if use not in tests]
        inline = [self._inline(use, tests) for use in reads]
        statements = {self._module.statement(use.node) for use in reads}
        few = len(options) == 1 or len(reads) == 1
        if few and all(inline) and len(statements) == len(reads):
            for write in filter(None, inline):
                write()
            return
        # Under the old name, it would be hidden by what an old pickle holds, and never be None.
        private = self._custom or self._stored.may_be_none or audience.resettable
        name = self._names.fresh("call", self._name) if private else self._name
        self._add_dispatcher(name)
        if private:
            self.edits += [Edit(self._source.span(use.node), f"self.{name}") for use in reads]

    def _inline(self, use: Use, tests: list[Use]) -> Callable[[], None] | None:
        """A function that writes the branches at the call, if they read well there."""
        source, module, options = self._source, self._module, self._options.all
        call = call_of(module, use.node)
        guarded = any(test.method == use.method for test in tests)
        if call is None or (self._stored.may_be_none and not guarded):
            return None
        if any(
            module.scope(call).owner(name) not in (None, module.index.top)
            for name in self._globals()
        ):
            return None
        if len(options) == 1 and not options[0].leading and not options[0].keywords:
            return lambda: self.edits.append(Edit(source.span(use.node), options[0].callee))
        statement = module.statement(call)
        nested = [*module.ancestors(call)]
        if call.lineno != call.end_lineno or any(isinstance(n, ast.JoinedStr) for n in nested):
            return None
        if any(_within(source.span(test.node), source.span(statement)) for test in tests):
            return None
        parts = sorted([*call.args, *call.keywords], key=source.span)
        arguments = [
            f"({source.segment(p)})"
            if isinstance(p, ast.NamedExpr | ast.Yield)
            else source.segment(p)
            for p in parts
        ]
        if len(options) == 1:
            return lambda: self.edits.append(Edit(source.span(call), options[0].call(arguments)))
        simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)
        if (
            not simple
            or statement.lineno != statement.end_lineno
            or not stands_alone(source, statement)
        ):
            return None
        if any(isinstance(n, ast.Lambda | Comprehension) for n in nested):
            return None
        # Nothing that runs before the call may change the choice.
        before = [
            n
            for n in ast.walk(statement)
            if isinstance(n, ast.Call) and source.span(n).end <= source.span(call).start
        ]
        conditional = any(isinstance(n, ast.IfExp | ast.BoolOp) for n in nested)
        if conditional or (before and self._audience.resettable):
            return None

        def with_call(option: Option) -> list[str]:
            return [
                edited(
                    source,
                    source.span(statement),
                    [Edit(source.span(call), option.call(arguments))],
                )
            ]

        lines = self._branches(with_call, exhaustive=True)
        if statement.col_offset + max(len(line.expandtabs(4)) for line in lines) > _LINE_LENGTH:
            return None
        return lambda: self._replace(statement, lines)

    def _globals(self) -> set[str]:
        """The global names that the options' calls read."""
        trees = (ast.parse(option.call([])) for option in self._options.all)
        return {n.id for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Name)} - {
            "self"
        }

    def _branches(self, body: Callable[[Option], list[str]], exhaustive: bool) -> list[str]:
        *options, last = self._options.all
        choice = f"self.{self._choice}"
        branches: list[tuple[str | None, list[str]]] = [
            (choice if self._flag else f"{choice} == {option.key}", body(option))
            for option in options
        ]
        if exhaustive:
            return chain([*branches, (None, body(last))])
        error = quoted(self._source, f"{self._name} is None")
        return chain(
            [(f"{choice} is None", [f"raise TypeError({error})"]), *branches, (None, body(last))]
        )

    def _add_dispatcher(self, name: str) -> None:
        source = self._source
        shared = self._parameters()
        header, names = shared or ("(self, *args, **kwargs)", [])

        def body(option: Option) -> list[str]:
            count = len(_positional(option.signature)) if shared and option.signature else 0
            return [f"return {option.call(names[:count] if shared else ['*args', '**kwargs'])}"]

        exhaustive = self._audience.public or not self._stored.may_be_none
        self._options.methods.insert(
            0, [f"def {name}{header}:", *indented(self._branches(body, exhaustive))]
        )
        constants = []
        if self._flag:
            constants.append(
                f"__constants__ = [{quoted(source, self._choice)}]  # TorchScript compiles one branch."
            )
        if self._default:
            constants.append(f"{self._choice} = {'False' if self._flag else self._default.key}")
        if constants:
            first = next(iter(self._cls.methods.values())).node
            line = min(node.lineno for node in (first, *first.decorator_list))
            while source.slice(source.line_span(line - 1)).lstrip().startswith("#"):
                line -= 1
            start, indent = source.line_span(line).start, source.indent(first.lineno)
            self.edits.append(
                Edit.insert(start, indent + render(source, [*constants, "", ""], indent, start))
            )

    def _parameters(self) -> tuple[str, list[str]] | None:
        """The dispatcher's signature and parameter names, if one list serves every option."""
        signatures = [option.signature for option in self._options.all if option.signature]
        if len(signatures) < len(self._options.all):
            return None
        for signature in signatures:
            arguments = signature.node.args
            if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.posonlyargs:
                return None
            if not all(isinstance(default, ast.Constant) for default in arguments.defaults):
                return None
        longest = max(signatures, key=lambda signature: len(_positional(signature)))
        full = _positional(longest)
        for signature in signatures:
            own = _positional(signature)
            optional = self._name == "forward" and all(
                default for _, _, default in full[len(own) :]
            )
            if [(n, d) for n, _, d in own] != [(n, d) for n, _, d in full[: len(own)]] or (
                len(own) < len(full) and not optional
            ):
                return None
        names = [name for name, _, _ in full]
        if not self._globals().isdisjoint(names):
            return None
        # Annotations are copied only from this class, where their names are sure to be bound.
        local = all(self._module.index.parents.get(s.node) is self._cls.node for s in signatures)
        texts = ["self"]
        for number, (name, annotation, default) in enumerate(full):
            agreed = all(
                p[1] == annotation for s in signatures for p in _positional(s)[number : number + 1]
            )
            hint = f": {annotation}" if local and annotation and agreed else ""
            texts.append(name + hint + ((" = " if hint else "=") + default if default else ""))
        results = {
            ast.unparse(r) if (r := getattr(s.node, "returns", None)) else "" for s in signatures
        }
        result = results.pop() if local and len(results) == 1 else ""
        return f"({', '.join(texts)})" + (f" -> {result}" if result else ""), names


def _positional(signature: Signature) -> list[tuple[str, str, str]]:
    """The name, annotation and default of each parameter, as text."""
    arguments = signature.node.args
    defaults = [""] * (len(arguments.args) - len(arguments.defaults)) + [
        *map(ast.unparse, arguments.defaults)
    ]
    return [
        (parameter.arg, ast.unparse(parameter.annotation) if parameter.annotation else "", default)
        for parameter, default in zip(arguments.args, defaults, strict=False)
    ][signature.skipped :]


def _within(inner: Span, outer: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end
