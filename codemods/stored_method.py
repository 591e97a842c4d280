"""A method stored on a module keeps running on the original, and not on its replicas.

`self.combine = self._add` binds `_add` to the module that ran `__init__`. `nn.DataParallel` copies
that attribute as it is, so every replica uses the weights on the first GPU and fails with
"Expected all tensors to be on the same device". Lambdas, closures and partials over `self`, a
child's method, `self.forward = ...` and containers of any of these do the same. A lambda also
keeps the original's weights after `copy.deepcopy`, with no error.

Before:

    self.combine = self._add if mode == "add" else self._multiply
    ...
    output = self.combine(x, g)

After:

    self._combine_choice = "add" if mode == "add" else "multiply"
    ...
    if self._combine_choice == "add":
        output = self._add(x, g)
    else:
        output = self._multiply(x, g)

Where other code calls or assigns the attribute, or the project pickles whole models, the branches
go into a method that keeps its name. A container becomes a property. `state_dict` keys stay the
same.

Only reported: an attribute that other code inspects, or a method inside a wrapper.
Left alone: plain functions, static methods, `Function.apply`, methods that use no layer, parameter
or buffer, and classes that are not modules.
"""

from __future__ import annotations

from collections.abc import Iterator

from codemods._replicas.dispatch import Dispatch
from codemods._replicas.findings import DEVICE_ERROR, finding, in_modules, places
from codemods._replicas.properties import as_property
from rewriter.analysis.classes import Class
from rewriter.analysis.replicas.containers import Container, containers
from rewriter.analysis.replicas.members import Members
from rewriter.analysis.replicas.stored import Stored, stored_methods
from rewriter.analysis.replicas.uses import How, Use, scripts_models, uses_of
from rewriter.rules import Context, Finding, Grade, Note, Rule, Skip

_EFFECT = f"so under `nn.DataParallel` replicas use its weights and raise {DEVICE_ERROR}"


def find(context: Context) -> Iterator[Finding | Skip]:
    fixed: set[tuple[Class, str]] = set()

    def in_class(cls: Class) -> Iterator[Finding]:
        for stored in stored_methods(cls):
            # A subclass's fix is simpler in the next round, when its base has been fixed.
            waits = any((base, stored.name) in fixed for base in cls.lineage)
            if not waits and (found := _attribute(stored)):
                if found.grade is Grade.SAFE:
                    fixed.add((cls, stored.name))
                yield found
        yield from filter(None, map(_container, containers(cls)))

    return in_modules(context.module, in_class)


def _attribute(stored: Stored) -> Finding | None:
    members, name = stored.members, stored.name
    # In `self.encode = text.encode`, the second is the child's.
    leaves = {leaf.node for leaf in stored.all_leaves}
    uses = [use for use in uses_of(members, name) if use.owner or use.node not in leaves]
    if name != "forward" and name not in members.forward_path and not _is_run(members, uses):
        return None
    source = members.module.source
    notes = places(members.module, uses)
    if name == "forward":
        notes.append(Note(source.span(members.cls.node), "it runs when this module is called"))
    return finding(
        source.span(stored.bound[0].node),
        f"`self.{name}` stays bound to the original module, {_EFFECT}",
        notes,
        lambda: Dispatch(stored, uses).rewrite(),
        "record the choice as a string, and branch on it where the method is called",
    )


def _container(container: Container) -> Finding | None:
    members, name = container.members, container.name
    if not container.methods:
        return None
    uses = uses_of(members, name)
    # TorchScript compiles every property, also one that `forward` does not read.
    if name not in members.forward_path and (not _is_run(members, uses) or scripts_models(members)):
        return None
    return finding(
        members.module.source.span(container.methods[0]),
        f"`self.{name}` holds methods bound to the original module, {_EFFECT}",
        places(members.module, uses),
        lambda: as_property(container, uses),
        "keep the methods' names, and look them up with `getattr(self, name)`",
    )


def _is_run(members: Members, uses: list[Use]) -> bool:
    """Whether a method of some module reads the attribute once construction is over."""
    methods = (use.method for use in uses if use.how is not How.ASSIGN)
    return any(m and m.owner.is_module and not members.builds(m) for m in methods)


RULE = Rule("stored-method", 60, find, __doc__)
