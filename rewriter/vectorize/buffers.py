"""Drops a buffer that the new code would only overwrite from end to end."""

from __future__ import annotations

import ast

from torch import fx

from rewriter.analysis.facts.storage import sole_definition
from rewriter.source.statements import stands_alone
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code, is_effect
from rewriter.vectorize.batch.ownership import owner
from rewriter.vectorize.batch.promotion import may_widen
from rewriter.vectorize.demands import ELEMENTWISE
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.trace.recorder import Recorder

_BLANK = ("torch.zeros_like", "torch.empty_like", "torch.ones_like")


def drop_buffers(record: Recorder, code: Code) -> dict[str, ast.stmt]:
    """Turn `out[:] = value` into `out = value`. Gives the statements that made those buffers."""
    dropped = {}
    for store, traced in code.exact_stores.items():
        buffer, value = g.operand(store), g.operand(store, 2)
        alone = list(buffer.users) == [store] and not g.indices(store) and not info(store).path
        found = (
            _creation(record, info(buffer).spelling)
            if alone and info(store).spelling == "="
            else None
        )
        if found is None or owner(value) is None or len(value.users) > 1:
            continue
        statement, model = found
        if not _is_laid_out_like(record, value, model):
            continue
        with code.graph.inserting_before(store):
            if record.fact(traced.args[2]).dtype != record.fact(traced).dtype or may_widen(
                record, g.operand(traced, 2)
            ):
                dtype = g.add(code.graph, "operand", g.Info(Style.TEXT, f"{model}.dtype"))
                value = g.add(code.graph, "to", g.Info(Style.METHOD, "to"), [value, dtype])
        store.target, store.args, info(store).name = g.ASSIGN, (value,), info(buffer).spelling
        dropped[info(buffer).spelling] = statement
    return dropped


def _creation(record: Recorder, name: str) -> tuple[ast.stmt, str] | None:
    """`name = torch.zeros_like(model)`, where nothing uses the buffer before the loop."""
    site, module = record.site, record.site.module
    definition = sole_definition(module, site.operands[name].syntax, site.statement)
    match definition and definition.assigned:
        case ast.Call(func=factory, args=[ast.Name() as model], keywords=[]) if definition:
            statement, block = module.statement(model), module.block(site.statement)
            flow, inside = module.flow(model), set(ast.walk(site.statement))
            untouched = all(
                u in inside or u.lineno > site.statement.lineno for u in module.uses(definition)
            )
            same_model = flow.version(model.id, site.statement) is module.version(model)
            plain = (
                statement in block
                and not definition.path
                and stands_alone(module.source, statement)
            )
            usable = module.qualified(factory) in _BLANK and model.id in site.operands
            if (
                usable
                and plain
                and untouched
                and same_model
                and not module.outside_reads(definition)
            ):
                site.note_import(ast.unparse(factory), module.qualified(factory) or "")
                return statement, model.id
    return None


def _is_laid_out_like(record: Recorder, value: fx.Node, model: str) -> bool:
    """An elementwise result takes its memory layout from its first operand of full size."""
    while g.operation(value) in ELEMENTWISE and not is_effect(value):
        sized = [source for source in value.all_input_nodes if not _is_small(record, source)]
        if not sized:
            return False
        value = sized[0]
    return value.op == "placeholder" and info(value).spelling == model


def _is_small(record: Recorder, node: fx.Node) -> bool:
    """Whether a value is made of numbers alone."""
    texts = [info(source).spelling for source in g.upstream(node) if source.op == "placeholder"]
    operands = record.site.operands
    return all(
        text not in operands or operands[text].kind in operands[text].kind.NUMBER for text in texts
    )
