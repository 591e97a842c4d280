"""The values that a class's constructors give an attribute, where nothing else sets it."""

from __future__ import annotations

import ast
import re

from rewriter.analysis.classes import Class
from rewriter.analysis.module import Module

_CHANGES = "append|extend|insert|add_module|pop"


def constructed_values(owner: Class, name: str) -> list[tuple[Module, ast.expr]]:
    """Empty unless these are all the values that the attribute can have. Searches the project."""
    if not any(name in entry.stores for entry in owner.lineage):
        return []
    changes_items = rf"\.{name}(\.({_CHANGES})\(|\[.*\]\s*=\s*nn\.)"
    values = []
    for entry in owner.family():
        if name in entry.methods or "" in entry.stores:  # The empty name stands for any.
            return []
        for store in entry.stores.get(name, []):
            if store.value is None or store.method.node.name != "__init__":
                return []
            values.append((entry.module, store.value))
        if re.search(changes_items, entry.module.source.text):
            return []
    # A module refuses anything but a parameter in a parameter's place.
    only_parameters = all(_is_parameter(module, value) for module, value in values)
    set_from_outside = rf"\.{name}(?<!self\.{name})\s*=(?!=)"
    if not only_parameters and owner.module.project.contains(set_from_outside):
        return []
    return values


def _is_parameter(module: Module, value: ast.expr) -> bool:
    dotted = module.qualified(value.func) if isinstance(value, ast.Call) else None
    return dotted is not None and dotted.endswith(".Parameter")
