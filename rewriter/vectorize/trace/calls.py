"""Calls in a loop's body: torch's operators, Python's builtins and `math`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.facts import builtin, families
from rewriter.analysis.facts.fact import Kind
from rewriter.analysis.facts.sizes import combine
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.region import JOINERS
from rewriter.vectorize.screen import MATH, PURE, QUERIES, unknown_call
from rewriter.vectorize.trace import callees, classes, conditions, lists, ragged
from rewriter.vectorize.trace.recorder import Recorder, owns_memory
from rewriter.vectorize.trace.reductions import Reduction

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator

_LEGACY_DTYPES = {
    "torch.Tensor": "default",
    "torch.FloatTensor": "float32",
    "torch.LongTensor": "int64",
}
_TAKE_NO_TENSOR_FIRST = {
    "arange",
    "einsum",
    "eye",
    "linspace",
    "tensor",
    *torch_api.SIZED_FACTORIES,
}
_PAIRWISE_ENDINGS = ("cross", "_similarity", "_loss", "maximum", "minimum")
_PYTHON_FUNCTIONS = {"builtins": {"abs", "bool", "float", "int", "len"}, "math": MATH}


def call(tracer: Evaluator, syntax: ast.Call) -> Any:
    starred = any(isinstance(argument, ast.Starred) for argument in syntax.args)
    if starred or any(keyword.arg is None for keyword in syntax.keywords):
        raise tracer.record.refuse_code("unpacks its arguments")
    dotted, function = tracer.module.qualified(syntax.func), syntax.func
    if dotted is None and (found := callees.call(tracer, syntax)) is not None:
        return found
    if dotted is None and isinstance(function, ast.Attribute):
        return _method_call(tracer, syntax, function)
    return _function_call(tracer, syntax, dotted)


def _method_call(tracer: Evaluator, syntax: ast.Call, method: ast.Attribute) -> Any:
    name = method.attr
    if name.removesuffix("_") not in PURE:
        raise unknown_call(syntax)
    values = [tracer.value(argument) for argument in (method.value, *syntax.args)]
    keywords = _keywords(tracer, syntax)
    if found := _partial_reduction(tracer, name, values, keywords):
        return found
    return _method(tracer, name, _loaded(tracer, values, keywords), keywords)


def _function_call(tracer: Evaluator, syntax: ast.Call, dotted: str | None) -> Any:
    name, spelling = families.operator_name(dotted or "") or "", ast.unparse(syntax.func)
    values = [tracer.value(argument) for argument in syntax.args]
    keywords = _keywords(tracer, syntax)
    if dotted in JOINERS and values and isinstance(values[0], lists.Filled):
        return join(tracer, syntax, values[0])
    if found := _partial_reduction(tracer, name, values, keywords):
        return found
    arguments = _loaded(tracer, values, keywords)
    if dotted is None:
        raise unknown_call(syntax)
    tracer.site.note_import(spelling, dotted)
    if name in PURE:
        for tensor in _shown_tensors(tracer.record, name, arguments):
            tracer.record.require_tensor(tensor, shown=True)
        return tracer.record.apply(name, Style.FUNCTION, spelling, arguments, keywords)
    if keywords or not all(isinstance(argument, fx.Node) for argument in arguments):
        raise unknown_call(syntax)
    return _python(tracer, syntax, dotted, arguments)


def _keywords(tracer: Evaluator, syntax: ast.Call, without: str = "") -> dict[str, Any]:
    return {k.arg: tracer.resolved(k.value) for k in syntax.keywords if k.arg and k.arg != without}


def _partial_reduction(
    tracer: Evaluator, name: str, values: list[Any], keywords: dict[str, Any]
) -> fx.Node | None:
    """A reduction of a part whose size changes from trip to trip, so that it cannot be loaded."""
    if name not in families.REDUCTIONS:
        return None
    reduction = Reduction.of(tracer.record, name, values, keywords)
    return classes.reduced(tracer, reduction) or ragged.reduced(tracer, reduction)


def _loaded(tracer: Evaluator, values: list[Any], keywords: dict[str, Any]) -> list[Any]:
    arguments: list[Any] = tracer.references.resolve(values)
    if any(isinstance(value, lists.Filled) for value in (*arguments, *keywords.values())):
        raise tracer.record.refuse_code("needs a list that is still being built")
    return arguments


def join(tracer: Evaluator, syntax: ast.Call, filled: lists.Filled) -> fx.Node:
    """One of `JOINERS`, applied to a list that a loop has filled."""
    dotted = tracer.module.qualified(syntax.func) or ""
    tracer.site.note_import(ast.unparse(syntax.func), dotted)
    keywords = _keywords(tracer, syntax, without="tensors")
    dim = keywords.pop("dim", None)
    if positional := [tracer.resolved(argument) for argument in syntax.args[1:]]:
        dim = positional[0]
    if dotted in _LEGACY_DTYPES:
        keywords["dtype"] = tracer.record.dtype(_LEGACY_DTYPES[dotted])
    return lists.joined(tracer.record, filled, JOINERS[dotted], dim, keywords)


def _method(tracer: Evaluator, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    record, receiver = tracer.record, arguments[0]
    if not isinstance(receiver, fx.Node):
        raise record.refuse_code("is not a method of a tensor")
    record.require_tensor(receiver, shown=name in torch_api.TENSOR_ONLY_METHODS)
    if name.endswith("_"):  # In place is as good as a copy where nothing else sees the operand.
        name = name.removesuffix("_")
        shared = receiver.users or info(receiver).name or not owns_memory(receiver)
        if shared or name not in families.UNARY:
            raise record.refuse_code("changes a tensor that other code may see")
    node = record.apply(name, Style.METHOD, name, arguments, keywords)
    return tracer.settled(node) if name in QUERIES else node


def _shown_tensors(record: Recorder, name: str, arguments: list[Any]) -> list[fx.Node]:
    """The arguments that one of torch's functions takes only as tensors."""
    if name in families.PRODUCTS or name.endswith(_PAIRWISE_ENDINGS):
        return g.nodes_in(arguments[:2])
    may_start_with_a_number = name in families.BROADCASTING and name != "where"
    if may_start_with_a_number and any(record.fact(a).is_tensor for a in arguments):
        return []
    return [] if name in _TAKE_NO_TENSOR_FIRST else g.nodes_in(arguments[:1])


def _python(tracer: Evaluator, syntax: ast.Call, dotted: str, arguments: list[fx.Node]) -> Any:
    record, spelling = tracer.record, ast.unparse(syntax.func)
    package, _, name = dotted.partition(".")
    if dotted in ("builtins.min", "builtins.max") and len(arguments) > 1:
        return _extreme(record, name, spelling, arguments)
    facts = [record.fact(argument) for argument in arguments]
    if dotted == "builtins.abs" and len(facts) == 1 and facts[0].is_tensor:
        return record.apply("abs", Style.FUNCTION, spelling, arguments)
    known = name in _PYTHON_FUNCTIONS.get(package, ())
    fact = builtin.call(dotted, facts, record.symbols) if known else None
    if fact is None:
        raise unknown_call(syntax)
    if name != "len":
        _require_types_if_varying(record, arguments)
    if name == "int" and facts[0].kind == Kind.INT:
        return arguments[0]
    node = record.add(g.PYTHON + name, Style.FUNCTION, spelling, fact, arguments)
    return tracer.settled(node) if name == "len" else node


def _require_types_if_varying(record: Recorder, arguments: list[fx.Node]) -> None:
    if g.axes_of(arguments):
        for argument in arguments:
            record.require_number_or_tensor(argument)


def _extreme(record: Recorder, name: str, spelling: str, arguments: list[fx.Node]) -> fx.Node:
    """Python's `min` or `max` of several values."""
    _require_types_if_varying(record, arguments)
    facts = [record.fact(argument) for argument in arguments]
    sizes = record.sizes(arguments)
    all_whole = sizes is not None or all(fact.kind == Kind.INT for fact in facts)
    if g.axes_of(arguments) and not all_whole:
        return _best_in_turn(record, "gt" if name == "max" else "lt", arguments)
    fact = builtin.call(f"builtins.{name}", facts, record.symbols) or record.symbols.unknown()
    node = record.add(g.PYTHON + name, Style.FUNCTION, spelling, fact, arguments)
    if sizes and spelling == name:  # A `Size` is written with the bare name.
        info(node).size = combine(name, sizes)
    return node


def _best_in_turn(record: Recorder, comparison: str, arguments: list[fx.Node]) -> fx.Node:
    """Python keeps the first unless a later one is better, which decides ties and NaN."""
    best = arguments[0]
    for other in arguments[1:]:
        better = conditions.truth(record, record.operator(comparison, other, best))
        best = conditions.select(record, better, [other, best])
    return best
