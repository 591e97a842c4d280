"""The rules. A public module here that defines `RULE` is found with no further wiring."""

import importlib
import pkgutil

from rewriter.rules import Rule


def discover() -> list[Rule]:
    """Every rule, in the order in which they run."""
    names = [found.name for found in pkgutil.iter_modules(__path__)]
    modules = [importlib.import_module(f"{__name__}.{n}") for n in names if not n.startswith("_")]
    return sorted((module.RULE for module in modules), key=lambda rule: rule.order)
