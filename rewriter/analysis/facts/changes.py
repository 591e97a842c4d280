"""What a function changes behind the back of its variables: attributes, items and shapes."""

from __future__ import annotations

import ast
from functools import cached_property

from rewriter.analysis.classes import owner_of_self
from rewriter.analysis.module import Module

_RESHAPES_IN_PLACE = {"resize_", "resize_as_", "set_", "squeeze_", "t_", "transpose_", "unsqueeze_"}


class Changes:
    def __init__(self, module: Module, function: ast.AST) -> None:
        self._module, self._function = module, function

    @cached_property
    def reshapes_in_place(self) -> bool:
        """If so, no shape can be trusted, since any variable may hold that tensor."""
        names = {node.attr for node in ast.walk(self._function) if isinstance(node, ast.Attribute)}
        return bool(names & _RESHAPES_IN_PLACE) or "data" in self._stored

    def is_stable(self, node: ast.expr) -> bool:
        """Whether two reads that look the same give the same object."""
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return isinstance(node, ast.Name)
        if isinstance(node, ast.Attribute) and self._is_set_by_a_method(node):
            return False
        return _place(node) not in self._stored and self.is_stable(node.value)

    def _is_set_by_a_method(self, read: ast.Attribute) -> bool:
        owner = owner_of_self(self._module, read.value)
        return owner is not None and any(
            store.method.node.name != "__init__"
            for entry in owner.lineage
            for store in entry.stores.get(read.attr, [])
        )

    @cached_property
    def _stored(self) -> set[str]:
        return {
            _place(node)
            for node in ast.walk(self._function)
            if isinstance(node, ast.Attribute | ast.Subscript)
            and not isinstance(node.ctx, ast.Load)
        }


def _place(node: ast.Attribute | ast.Subscript) -> str:
    """An attribute by its name, whatever object has it, and an item by its container."""
    return node.attr if isinstance(node, ast.Attribute) else f"{ast.unparse(node.value)}[]"
