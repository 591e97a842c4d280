"""What Python's operators give, on numbers and on tensors."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from rewriter.analysis.facts import families
from rewriter.analysis.facts.call import Call
from rewriter.analysis.facts.fact import Fact, Kind, Symbols
from rewriter.analysis.facts.operators import apply
from rewriter.analysis.facts.sizes import Size, combine

# Python's operators: torch's name for each, and its symbol.
OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.Div: ("div", "/"),
    ast.FloorDiv: ("floor_divide", "//"),
    ast.Mod: ("remainder", "%"),
    ast.Pow: ("pow", "**"),
    ast.MatMult: ("matmul", "@"),
    ast.BitAnd: ("bitwise_and", "&"),
    ast.BitOr: ("bitwise_or", "|"),
    ast.BitXor: ("bitwise_xor", "^"),
    ast.Eq: ("eq", "=="),
    ast.NotEq: ("ne", "!="),
    ast.Lt: ("lt", "<"),
    ast.LtE: ("le", "<="),
    ast.Gt: ("gt", ">"),
    ast.GtE: ("ge", ">="),
    ast.USub: ("neg", "-"),
    ast.Invert: ("invert", "~"),
}
INTEGER_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//", "remainder": "%"}


def result(name: str, operands: Sequence[Fact], symbols: Symbols) -> Fact:
    """The result of one of Python's operators."""
    if all(operand.is_number for operand in operands):
        return _number(name, operands, symbols)
    if any(operand.is_tensor for operand in operands):
        # A tensor times a list repeats the list, but no tensor code does that.
        return apply(Call(name, operands, {}, symbols)) or symbols.unknown(Kind.TENSOR)
    if name == "add" and all(operand.items is not None for operand in operands):
        return Fact.sequence([item for operand in operands for item in operand.items or ()])
    if any(operand.kind == Kind.LIST for operand in operands) and name in ("add", "mul"):
        return symbols.unknown(Kind.LIST | Kind.ARRAY)
    numeric = all(operand.numeric or operand.is_number for operand in operands)
    # The value holds only if the result turns out to be an int, and then the operands were too.
    value = _integer_value(name, operands) or symbols.number()
    fact = replace(symbols.unknown(), value=value, numeric=numeric)
    return replace(fact, dtype=symbols.new("f")) if _floats(name, operands) else fact


def _floats(name: str, operands: Sequence[Fact]) -> bool:
    floating = name == "div" or any(operand.is_floating for operand in operands)
    return floating and name not in families.COMPARISONS


def _integer_value(name: str, operands: Sequence[Fact]) -> Size | None:
    values = [operand.value for operand in operands if operand.value]
    if len(values) != len(operands):
        return None
    if name == "pow" and values[1].constant == 2:
        return values[0] * values[0]
    return exact_value(name, values)


def exact_value(name: str, operands: Sequence[Size]) -> Size | None:
    """What an operator gives on ints, where a `Size` can spell it."""
    if name == "neg":
        return -operands[0]
    return combine(INTEGER_OPERATORS[name], operands) if name in INTEGER_OPERATORS else None


def _number(name: str, operands: Sequence[Fact], symbols: Symbols) -> Fact:
    if name in families.COMPARISONS:
        return Fact(Kind.BOOL)
    if name == "neg" and operands[0].kind == Kind.FLOAT and isinstance(operands[0].constant, float):
        return Fact.literal(-operands[0].constant)
    if _floats(name, operands):
        return Fact(Kind.FLOAT)
    if name.startswith("bitwise") and all(operand.kind == Kind.BOOL for operand in operands):
        return Fact(Kind.BOOL)
    whole = all(operand.within(Kind.INT | Kind.BOOL) for operand in operands)
    if name == "pow":  # A negative power is a float, and a large one fits no tensor of ints.
        whole = whole and operands[1].constant in range(4)
    value = _integer_value(name, operands) or symbols.number()
    return Fact.integer(value) if whole else Fact(Kind.INT | Kind.FLOAT, value=value)
