"""Calls of the user's own objects: torch's layers, and functions and modules of the same file."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from torch import fx

from rewriter.analysis.calls import callee, default_of
from rewriter.analysis.facts import layers
from rewriter.analysis.facts.builtin import is_number_literal
from rewriter.analysis.facts.fact import Layer
from rewriter.analysis.scopes import parameters
from rewriter.vectorize import graph as g
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.layers import stand_in
from rewriter.vectorize.refusal import quote
from rewriter.vectorize.screen import unknown_call

if TYPE_CHECKING:
    from rewriter.vectorize.trace.expressions import Evaluator

_MAX_HELPER_DEPTH = 4


def call(tracer: Evaluator, syntax: ast.Call) -> fx.Node | None:
    """None if what is called is neither a layer nor a function that can be found."""
    layer = tracer.site.facts.of(syntax.func).layer if tracer.is_operand(syntax.func) else None
    if layer and not layer.definition:
        return _torch_layer(tracer, syntax, layer)
    return _helper(tracer, syntax, layer)


def _torch_layer(tracer: Evaluator, syntax: ast.Call, layer: Layer) -> fx.Node:
    record = tracer.record
    if stand_in(layer) is None or len(syntax.args) != 1 or syntax.keywords:
        reason = "may keep state, draw random numbers or change its input"
        raise record.refuse(f"the layer {quote(syntax.func)} {reason}")
    source = tracer.node(syntax.args[0])
    record.require_tensor(source, shown=True)
    fact = layers.output(layer, record.fact(source), record.symbols)
    assert fact is not None
    return record.add(g.LAYER, Style.CALL, "", fact, [tracer.node(syntax.func), source])


def _helper(tracer: Evaluator, syntax: ast.Call, child: Layer | None) -> fx.Node | None:
    """Trace a function of this file to see that it is pure. The call itself is what is kept."""
    record = tracer.record
    found = callee(tracer.module, syntax, child.definition if child else None)
    if found is None or not isinstance(found.function, ast.FunctionDef):
        return None
    function, spelling = found.function, tracer.at_loop(syntax.func)
    by_name = ast.unparse(syntax.func) in (function.name, f"self.{function.name}")
    if found.module is not tracer.module or not (by_name or child) or not _fits(tracer, function):
        raise unknown_call(syntax)
    written = (*syntax.args, *(keyword.value for keyword in syntax.keywords))
    passed = {value: tracer.resolved(value) for value in written}
    arguments = {name: passed[value] for name, value in found.arguments.items()}
    arguments |= _defaults(tracer, syntax, function, arguments)
    # `vmap` would pass a tensor in its place.
    if any(map(record.is_varying_number, g.nodes_in(list(passed.values())))):
        reason = "is given a number that changes from trip to trip"
        raise record.refuse(f"{quote(syntax.func)} {reason}")
    receiver = spelling if child else tracer.receiver
    tracer.site.helpers[spelling] = function, receiver
    body, result = _trace(tracer, function, arguments, receiver)
    if not isinstance(result, fx.Node):
        raise record.refuse(f"{quote(syntax.func)} does not return one tensor")
    positional = [passed[value] for value in syntax.args]
    keywords = {k.arg: passed[k.value] for k in syntax.keywords if k.arg}
    node = record.add(g.HELPER, Style.FUNCTION, spelling, record.fact(result), positional, keywords)
    info(node).body = (*body, result)
    return node


def _fits(tracer: Evaluator, function: ast.FunctionDef) -> bool:
    """Whether a function can be traced: it is no closure, and each argument has a name."""
    if tracer.module.function(function) or function.args.vararg or function.args.kwarg:
        return False
    return len(tracer.helpers) < _MAX_HELPER_DEPTH


def _defaults(
    tracer: Evaluator, call: ast.Call, function: ast.FunctionDef, given: dict[str, Any]
) -> dict[str, Any]:
    values = {}
    for parameter in parameters(function.args):
        default = default_of(function, parameter.arg)
        if default and parameter.arg not in given:
            # Any other default was evaluated with the `def`, when names may have differed.
            if not (isinstance(default, ast.Constant) or is_number_literal(default)):
                raise unknown_call(call)
            values[parameter.arg] = tracer.value(default)
    return values


def _trace(
    tracer: Evaluator, function: ast.FunctionDef, arguments: dict[str, Any], receiver: str
) -> tuple[list[fx.Node], Any]:
    """The nodes that a function's body adds, and what it returns."""
    graph = tracer.record.graph
    before = len(graph.nodes)
    outer, tracer.receiver = tracer.receiver, receiver
    result = tracer.run_helper(function, arguments)
    tracer.receiver = outer
    return list(graph.nodes)[before:], result
