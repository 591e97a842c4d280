"""Calls in a loop's body: torch's operators, Python's builtins, `math`, layers and helpers."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis import torch_api
from rewriter.analysis.calls import callee, default_of
from rewriter.analysis.facts import builtin, families, operators
from rewriter.analysis.facts.fact import Fact, Kind
from rewriter.analysis.facts.sizes import combine
from rewriter.analysis.scopes import parameters
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.layers import stand_in
from rewriter.vectorize.refusal import quote
from rewriter.vectorize.region import JOINERS
from rewriter.vectorize.screen import MATH, PURE, QUERIES, unknown_call
from rewriter.vectorize.trace import classes, lists, ragged
from rewriter.vectorize.trace.recorder import owns_memory

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator

_MAX_HELPER_DEPTH = 4
_LEGACY_DTYPES = {"Tensor": None, "FloatTensor": "float32", "LongTensor": "int64"}


def call(tracer: Evaluator, syntax: ast.Call) -> Any:
    record = tracer.record
    if any(isinstance(a, ast.Starred) for a in syntax.args) or not all(
        k.arg for k in syntax.keywords
    ):
        raise record.refuse(f"{quote(syntax)} unpacks its arguments")
    dotted, function = tracer.module.qualified(syntax.func), syntax.func
    if dotted is None and (found := _layer(tracer, syntax) or _helper(tracer, syntax)) is not None:
        return found
    is_method = dotted is None and isinstance(function, ast.Attribute)
    receiver = [function.value] if is_method else []  # type: ignore[attr-defined]
    name = function.attr if is_method else families.operator_name(dotted or "")  # type: ignore[attr-defined]
    if is_method and name.removesuffix("_") not in PURE:
        raise unknown_call(syntax)
    values = [tracer.value(argument) for argument in (*receiver, *syntax.args)]
    keywords = {k.arg: tracer.resolved(k.value) for k in syntax.keywords if k.arg}
    if dotted in JOINERS and values and isinstance(values[0], lists.Filled):
        return join(tracer, syntax, values[0])
    if name in families.REDUCTIONS and (
        found := classes.reduced(tracer, name, values, keywords)
        or ragged.reduced(tracer, name, values, keywords)
    ):
        return found
    arguments = tracer.references.resolve(values)
    if any(isinstance(value, lists.Filled) for value in (*arguments, *keywords.values())):
        raise record.refuse(f"{quote(syntax)} needs a list that is still being built")
    if is_method:
        return _method(tracer, name, arguments, keywords)
    tracer.site.note_import(ast.unparse(function), dotted or "builtins.")
    if name in PURE:
        return _function(tracer, name, ast.unparse(function), arguments, keywords)
    if dotted and not keywords and all(isinstance(argument, fx.Node) for argument in arguments):
        return _python(tracer, syntax, dotted, arguments)
    raise unknown_call(syntax)


def join(tracer: Evaluator, syntax: ast.Call, filled: lists.Filled) -> fx.Node:
    """One of `JOINERS`, applied to a list that a loop has filled."""
    dotted, site = tracer.module.qualified(syntax.func) or "", tracer.site
    site.note_import(ast.unparse(syntax.func), dotted)
    keywords = {
        k.arg: tracer.resolved(k.value) for k in syntax.keywords if k.arg and k.arg != "tensors"
    }
    dims = [*map(tracer.resolved, syntax.args[1:]), *filter(None, [keywords.pop("dim", None)])]
    if dtype := _LEGACY_DTYPES.get(dotted.removeprefix("torch.")):
        fact = Fact(Kind.DTYPE, dtype=dtype)
        keywords["dtype"] = tracer.record.text(site.spell(f"torch.{dtype}"), fact, "literal")
    elif dotted == "torch.Tensor":
        fact, spelling = Fact(Kind.DTYPE, dtype="default"), site.spell("torch.get_default_dtype")
        keywords["dtype"] = tracer.record.text(f"{spelling}()", fact, "literal")
    return lists.joined(tracer.record, filled, JOINERS[dotted], next(iter(dims), None), keywords)


def _method(tracer: Evaluator, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    record, receiver = tracer.record, arguments[0]
    if not isinstance(receiver, fx.Node):
        raise record.refuse(f"{quote(record.syntax)} is not a method of a tensor")
    record.require_tensor(receiver, shown=name in torch_api.TENSOR_ONLY_METHODS)
    if name.endswith("_"):  # In place is as good as a copy where nothing else sees the operand.
        name = name.removesuffix("_")
        shared = receiver.users or info(receiver).name or not owns_memory(receiver)
        if shared or name not in families.UNARY:
            raise record.refuse(f"{quote(record.syntax)} changes a tensor that other code may see")
    node = record.apply(name, Style.METHOD, name, arguments, keywords)
    return tracer.settled(node) if name in QUERIES else node


def _function(
    tracer: Evaluator, name: str, spelling: str, arguments: list[Any], keywords: dict[str, Any]
) -> fx.Node:
    record = tracer.record
    makes = name in ("arange", "eye", "linspace", "tensor", *torch_api.SIZED_FACTORIES)
    tensors = arguments[:1] if not makes and name != "einsum" else []
    if name in families.PRODUCTS or name.endswith(("cross", "_similarity", "_loss", "imum")):
        tensors = arguments[:2]
    elif name in families.BROADCASTING and name != "where":  # The first may be a number.
        tensors = [] if any(record.fact(a).is_tensor for a in arguments) else tensors
    for tensor in g.nodes_in(tensors):
        record.require_tensor(tensor, shown=True)
    return record.apply(name, Style.FUNCTION, spelling, arguments, keywords)


def _python(tracer: Evaluator, syntax: ast.Call, dotted: str, arguments: list[fx.Node]) -> Any:
    record, spelling = tracer.record, ast.unparse(syntax.func)
    package, _, name = dotted.partition(".")
    facts = [record.fact(argument) for argument in arguments]
    varies = bool(g.axes_of(arguments))
    if dotted in ("builtins.min", "builtins.max") and len(arguments) > 1:
        return _extreme(tracer, name, spelling, arguments)
    if dotted == "builtins.abs" and len(facts) == 1 and facts[0].is_tensor:
        return record.apply("abs", Style.FUNCTION, spelling, arguments)
    known = MATH if package == "math" else ("abs", "bool", "float", "int", "len")
    fact = builtin.call(dotted, facts, record.symbols) if name in known else None
    if fact is None or package not in ("math", "builtins"):
        raise unknown_call(syntax)
    if varies and name != "len":
        for argument in arguments:
            record.require_number_or_tensor(argument)
    if name == "int" and facts[0].kind == Kind.INT:
        return arguments[0]
    node = record.add(g.PYTHON + name, Style.FUNCTION, spelling, fact, arguments)
    return tracer.settled(node) if name == "len" else node


def _extreme(tracer: Evaluator, name: str, spelling: str, arguments: list[fx.Node]) -> fx.Node:
    record = tracer.record
    if g.axes_of(arguments):
        for argument in arguments:
            record.require_number_or_tensor(argument)
    facts = [record.fact(argument) for argument in arguments]
    sizes = [size for size in map(record.size, arguments) if size]
    if (
        not g.axes_of(arguments)
        or len(sizes) == len(arguments)
        or all(f.kind == Kind.INT for f in facts)
    ):
        fact = builtin.call(f"builtins.{name}", facts, record.symbols) or record.symbols.unknown()
        node = record.add(g.PYTHON + name, Style.FUNCTION, spelling, fact, arguments)
        info(node).size = (
            combine(name, sizes) if len(sizes) == len(arguments) and spelling == name else None
        )
        return node
    # Python keeps the first unless a later one is better, which decides ties and NaN.
    best = arguments[0]
    for other in arguments[1:]:
        better = record.operator("gt" if name == "max" else "lt", other, best)
        best = tracer.select(tracer.truth(better), other, best)
    return best


def _layer(tracer: Evaluator, syntax: ast.Call) -> fx.Node | None:
    record = tracer.record
    layer = tracer.site.facts.of(syntax.func).layer if tracer.is_operand(syntax.func) else None
    if layer is None or layer.definition:
        return None
    if stand_in(layer) is None or len(syntax.args) != 1 or syntax.keywords:
        reason = "may keep state, draw random numbers or change its input"
        raise record.refuse(f"the layer {quote(syntax.func)} {reason}")
    source = tracer.node(syntax.args[0])
    record.require_tensor(source, shown=True)
    fact = operators.layer_output(layer, record.fact(source), record.symbols)
    assert fact is not None
    return record.add(g.LAYER, Style.CALL, "", fact, [tracer.node(syntax.func), source])


def _helper(tracer: Evaluator, syntax: ast.Call) -> fx.Node | None:
    """Trace a function of this file to see that it is pure. The call itself is what is kept."""
    record, site = tracer.record, tracer.site
    child = site.facts.of(syntax.func).layer if tracer.is_operand(syntax.func) else None
    found = callee(tracer.module, syntax, child.definition if child else None)
    if found is None or not isinstance(found.function, ast.FunctionDef):
        return None
    function, spelling = found.function, tracer.at_loop(syntax.func)
    own = ast.unparse(syntax.func) in (function.name, f"self.{function.name}")
    if (
        found.module is not tracer.module
        or tracer.module.function(function)
        or len(tracer.helpers) >= _MAX_HELPER_DEPTH
    ):
        raise unknown_call(syntax)
    if function.args.vararg or function.args.kwarg or not (own or child):
        raise unknown_call(syntax)
    passed = {
        value: tracer.resolved(value)
        for value in (*syntax.args, *(k.value for k in syntax.keywords))
    }
    arguments = {name: passed[value] for name, value in found.arguments.items()}
    for parameter in parameters(function.args):
        default = default_of(function, parameter.arg)
        if parameter.arg not in arguments and default:
            if not (isinstance(default, ast.Constant) or builtin.is_number_literal(default)):
                raise unknown_call(syntax)
            arguments[parameter.arg] = tracer.value(default)
    if any(info(n).axes and record.fact(n).is_number for n in g.nodes_in(list(passed.values()))):
        raise record.refuse(
            f"{quote(syntax.func)} is given a number that changes from trip to trip"
        )
    before = len(record.graph.nodes)
    outer, tracer.receiver = tracer.receiver, spelling if child else tracer.receiver
    site.helpers[spelling] = function, tracer.receiver
    result = tracer.run_helper(function, arguments)
    tracer.receiver = outer
    if not isinstance(result, fx.Node):
        raise record.refuse(f"{quote(syntax.func)} does not return one tensor")
    body = tuple(record.graph.nodes)[before:]
    keywords = {k.arg: passed[k.value] for k in syntax.keywords if k.arg}
    positional = [passed[value] for value in syntax.args]
    node = record.add(g.HELPER, Style.FUNCTION, spelling, record.fact(result), positional, keywords)
    info(node).body = (*body, result)
    return node
