"""Cuts a failing program down, for as long as it fails in the same way."""

import ast
import re
from contextlib import contextmanager

from tests.fuzz.check import check
from tests.fuzz.program import Program

_OPERANDS = ("value", "left", "right", "elt", "test", "body", "orelse", "operand")


def symptom(result):
    """What went wrong, without the particulars."""
    return re.sub(r"`.*?`|[-\d.]+| at \[.*?\]", "", (result.crash or result.difference))[:40]


def shrink(result, unsafe):
    calls = [result.call] if result.call else []
    position = 0
    while True:
        texts = list(_smaller(result.program.text))
        for offset in range(len(texts)):
            text = texts[(position + offset) % len(texts)]
            names = {node.arg for node in ast.parse(text).body[-1].args.args}
            parameters = [found for found in result.program.parameters if found.name in names]
            found = check(Program(text, parameters), calls, unsafe)
            if found.failed and symptom(found) == symptom(result):
                result, position = found, (position + offset) % len(texts)
                break
        else:
            return result


@contextmanager
def _changed(node, field, value):
    before = getattr(node, field)
    setattr(node, field, value)
    yield
    setattr(node, field, before)


def _smaller(text):
    tree = ast.parse(text)
    function = tree.body[-1]
    for node in list(ast.walk(function)):
        for field, value in ast.iter_fields(node):
            for simpler in _simpler(node, field, value):
                with _changed(node, field, simpler):
                    used = {n.id for n in ast.walk(function) if isinstance(n, ast.Name)}
                    kept = [parameter for parameter in function.args.args if parameter.arg in used]
                    with _changed(function.args, "args", kept):
                        yield f"{ast.unparse(tree)}\n"


def _simpler(node, field, value):
    if field in ("body", "orelse") and isinstance(value, list):
        # The last statement of a `while` is what makes it end.
        for position, statement in enumerate(value[:-1] if isinstance(node, ast.While) else value):
            for inner in [[], *([statement.body] if isinstance(statement, ast.If) else [])]:
                rest = [*value[:position], *inner, *value[position + 1 :]]
                yield from [rest] if rest or field == "orelse" else []
    elif field == "args" and isinstance(node, ast.Call) and value:
        yield from ([part, *value[1:]] for part in _parts(value[0]))
    elif field in _OPERANDS and not isinstance(node, ast.While):
        yield from _parts(value)


def _parts(node):
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.UnaryOp():
            return [node.operand]
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.BoolOp():
            return node.values
        case ast.Tuple():
            return node.elts
        case ast.Compare():
            return [node.left]
        case ast.Call():
            is_method = isinstance(node.func, ast.Attribute)
            return [*node.args, *([node.func.value] if is_method else [])]
    return []
