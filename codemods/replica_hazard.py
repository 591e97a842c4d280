"""A module that works alone, and breaks once `nn.DataParallel` has replicated it.

A replica is a shallow copy that lives for one call. That breaks four patterns:

- `next(self.parameters())` on a path from `forward`. A replica lists no parameters, so it raises
  StopIteration. The fix names the weight.
- Layers in a plain list or dict. Replicas share the list, and so call the original's layers. If
  the layers are also registered, the container becomes a property. If not, they are neither
  trained nor saved, and `nn.ModuleList` adds `state_dict` keys, so that fix is unsafe.
- State that `forward` rebinds, such as `self.step += 1`. The new value goes with the replica, and
  no error says so. Reported; for a buffer, an update in place is offered as an unsafe fix.
- A stored instance of an `autograd.Function`, which all replicas share. Reported.

Before:

    mask = torch.ones(n, device=next(self.parameters()).device)

After:

    mask = torch.ones(n, device=self.embed.weight.device)

Left alone: code that `forward` never reaches, caches, scratch attributes, a stored
`Function.apply`, and lists of modules that the class was given, such as frozen teachers.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods._replicas.findings import DEVICE_ERROR, Rewrite, finding, in_modules, places
from codemods._replicas.properties import as_property
from rewriter.analysis.classes import Class
from rewriter.analysis.replicas.containers import (
    Container,
    containers,
)
from rewriter.analysis.replicas.layers import layer_name
from rewriter.analysis.replicas.members import Holds, built_class, is_buffer, value_of
from rewriter.analysis.replicas.parameters import Lookup, lookups, stand_in
from rewriter.analysis.replicas.state import Carried, carried_state, function_instances
from rewriter.analysis.replicas.uses import uses_of
from rewriter.analysis.replicas.weights import has_weights
from rewriter.rules import Context, Finding, Grade, Note, Rule, Skip
from rewriter.source.edits import Edit


def find(context: Context) -> Iterator[Finding | Skip]:
    return in_modules(context.module, _in_class)


def _in_class(cls: Class) -> Iterator[Finding]:
    yield from filter(None, map(_first_parameter, lookups(cls)))
    yield from filter(None, map(_plain_container, containers(cls)))
    yield from map(_rebound_state, carried_state(cls))
    yield from _legacy_functions(cls)


def _first_parameter(lookup: Lookup) -> Finding | None:
    source = lookup.members.module.source

    def rewrite() -> Rewrite:
        node, text, is_same = stand_in(lookup)
        caveat = f"it reads `{text}`, whose device or dtype may not be the first parameter's"
        return Rewrite([Edit(source.span(node), text)], None if is_same else caveat)

    error = "IndexError" if isinstance(lookup.node, ast.Subscript) else "StopIteration"
    effect = "gives its default" if lookup.has_default else f"raises {error}"
    found = finding(
        source.span(lookup.node),
        f"a replica lists no parameters, so under `nn.DataParallel` this {effect}",
        [
            Note(
                source.span(lookup.method.node), f"`{lookup.method.node.name}` runs on each replica"
            )
        ],
        rewrite,
        "take the device and dtype from the input, or from a weight by its name",
    )
    # Without a weight to name, the default may be just what the author meant.
    return None if lookup.has_default and found.grade is not Grade.SAFE else found


def _plain_container(container: Container) -> Finding | None:
    members, name = container.members, container.name
    if container.methods or name not in members.forward_path:
        return None
    if container.is_scratch or members.attribute_holds(name) is Holds.REGISTERED:
        return None
    if not container.is_registered:
        return _unregistered(container)
    uses = uses_of(members, name)
    return finding(
        members.module.source.span(container.stores[0].node),
        f"replicas share `self.{name}`, so under `nn.DataParallel` they use the original's "
        f"weights and raise {DEVICE_ERROR}",
        places(members.module, uses),
        lambda: as_property(container, uses),
        "keep the elements' names, and look them up with `getattr(self, name)`",
    )


def _unregistered(container: Container) -> Finding | None:
    members, name = container.members, container.name
    module, store = members.module, container.stores[0]
    value, source = value_of(store), module.source
    if not any(has_weights(module, layer) for layer in container.layers) or container.is_handed_on:
        return None
    if isinstance(value, ast.List | ast.Tuple) and len(value.elts) == 1 and not container.writes:
        return None  # The usual way to hide a module on purpose.
    holder = "ModuleDict" if "dict" in container.shapes else "ModuleList"
    message = (
        f"the weights in `self.{name}` are not registered, so they are not trained, saved, moved "
        f"or replicated, and on a GPU the module raises {DEVICE_ERROR}. Use `nn.{holder}`, which "
        "adds keys that older checkpoints lack"
    )
    uses = uses_of(members, name)
    spelled = module.spelling(f"torch.nn.{holder}", store.node)
    edits: tuple[Edit, ...] = ()
    made = (layer_name(built_class(module, layer)) for layer in container.layers)
    only_modules = container.layers == container.elements and "Parameter" not in made
    if (
        spelled
        and only_modules
        and len(container.stores) == 1
        and isinstance(value, ast.List | ast.ListComp)
    ):
        span = source.span(value)
        edits = (Edit.insert(span.start, f"{spelled}("), Edit.insert(span.end, ")"))
    grade = Grade.UNSAFE if edits else Grade.REPORT
    return Finding(
        source.span(store.node), message, grade, edits, notes=tuple(places(module, uses))
    )


def _rebound_state(carried: Carried) -> Finding:
    store, first = carried.store, carried.first
    module = store.method.owner.module
    source, statement = module.source, module.statement(store.node)
    notes = [Note(source.span(store.node), "it is rebound here, on a path from `forward`")]
    if first.method.owner.module is module:
        notes.insert(0, Note(source.span(first.node), "it is stored here"))
    fault = (
        f"`self.{carried.name}` is rebound on a replica, which `nn.DataParallel` discards, so "
        "with no error it never changes"
    )
    if not is_buffer(first):
        remedy = "Update it outside `forward`, or keep it in a buffer and update that in place"
        return Finding(
            source.span(store.node), f"{fault}. {remedy}", Grade.REPORT, notes=tuple(notes)
        )
    remedy = "Update the buffer in place, which keeps its shape and passes no gradient on"
    edits: tuple[Edit, ...] = ()
    if (
        isinstance(statement, ast.Assign)
        and statement.targets == [store.node]
        and carried.keeps_shape
    ):
        value = source.segment(statement.value)
        bare = isinstance(statement.value, ast.Call | ast.Name | ast.Attribute | ast.Subscript)
        value = value if bare else f"({value})"
        edits = (Edit(source.span(statement), f"self.{carried.name}.copy_({value}.detach())"),)
    grade = Grade.UNSAFE if edits else Grade.REPORT
    return Finding(source.span(store.node), f"{fault}. {remedy}", grade, edits, notes=tuple(notes))


def _legacy_functions(cls: Class) -> Iterator[Finding]:
    source = cls.module.source
    for store, calls in function_instances(cls):
        message = (
            f"all replicas share the one `autograd.Function` instance in `self.{calls[0].attr}`: "
            'old torch raises "arguments are located on different GPUs" in the backward pass, and '
            'current torch "Legacy autograd function with non-static forward method is '
            'deprecated". Make `forward` and `backward` static methods, and call `.apply` on the '
            "class, with the settings as arguments"
        )
        notes = [Note(source.span(store.node), "it is stored here")]
        notes += [Note(source.span(call), "it is called here") for call in calls]
        yield Finding(source.span(store.node), message, Grade.REPORT, notes=tuple(notes))


RULE = Rule("replica-hazard", 30, find, __doc__)
