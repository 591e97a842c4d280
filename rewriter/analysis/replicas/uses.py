"""What the project does with one attribute of a module, and with modules as a whole."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rewriter.analysis.calls import callee
from rewriter.analysis.classes import Class, Method, method_of, owner_of_self
from rewriter.analysis.module import Module
from rewriter.analysis.replicas.members import Members, built_class, call_of, self_attribute
from rewriter.analysis.scopes import parameters

_BY_NAME = {"delattr", "getattr", "hasattr", "setattr", "object", "attrgetter", "methodcaller"}
# Libraries that do nothing with a function but call it.
_CALLERS = (
    *("builtins.map", "functools.partial", "functools.reduce", "itertools.", "torchdiffeq."),
    *("torch.autograd.", "torch.func.", "torch.utils.checkpoint.", "torch.vmap"),
)
LIBRARIES = ("collections", "functools", "math", "numpy", "operator", "os", "torch")
_MAX_DEPTH = 3
_SERIALIZERS = {
    "torch.save",
    *(f"{m}.{f}" for m in ("pickle", "dill", "joblib", "cloudpickle") for f in ("dump", "dumps")),
}
_MODEL_NAME = re.compile(r"(^|[._])(self|model|net|network|module|block|layer|encoder|decoder)\d*$")


class How(enum.Enum):
    CALL = enum.auto()
    ASSIGN = enum.auto()
    NONE_TEST = enum.auto()  # `is None` or `is not None`
    TRUTH_TEST = enum.auto()
    PASS = enum.auto()  # Handed on, to be called later.
    INSPECT = enum.auto()  # Anything else.


@dataclass(frozen=True)
class Use:
    module: Module
    node: ast.Attribute | ast.Constant  # A constant is the name, given to `getattr` or its kin.
    how: How
    owner: Class | None  # The class in which it is `self.name`.

    @property
    def method(self) -> Method | None:
        found = (method_of(self.module, node) for node in self.module.ancestors(self.node))
        return next(filter(None, found), None)

    @property
    def place(self) -> str:
        """Where it is, for a message, which must hold no line number."""
        module, path = self.module, self.module.source.path
        outer = (
            n for n in module.ancestors(self.node) if isinstance(n, ast.FunctionDef | ast.ClassDef)
        )
        dotted = ".".join(reversed([definition.name for definition in outer]))
        code = f"`{dotted}`" if dotted else "top-level code"
        return f"{code} in {path.name}" if path and module is not module.project.current else code


def uses_of(members: Members, name: str) -> list[Use]:
    """Every mention that may be this attribute of this class. Searches the project."""
    found = []
    for module in _files(members, name):
        for node in module.nodes(ast.Attribute):
            if node.attr == name and _may_be_instance(members, module, node.value):
                owner = owner_of_self(module, node.value)
                found.append(Use(module, node, classify(module, node), owner))
        for text in module.nodes(ast.Constant):
            if text.value == name and _names_attribute(members, module, text):
                found.append(Use(module, text, How.INSPECT, None))
    return found


def classify(module: Module, node: ast.expr, depth: int = 0) -> How:
    """What is done with the value of an attribute or variable."""
    parent = module.parent(node)
    if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return How.INSPECT if isinstance(parent, ast.Delete | ast.AugAssign) else How.ASSIGN
    if call_of(module, node):
        return How.CALL
    if is_condition(module, node):
        return How.TRUTH_TEST
    match parent:
        case ast.Compare(
            ops=[ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], comparators=[other]
        ):
            return How.NONE_TEST if ast.unparse(other) == "None" else How.INSPECT
    followers = _followers(module, node) if depth < _MAX_DEPTH else None
    is_passed = followers is not None and all(
        classify(*follower, depth + 1) in (How.CALL, How.PASS) for follower in followers
    )
    return How.PASS if is_passed else How.INSPECT


def _followers(module: Module, node: ast.expr) -> list[tuple[Module, ast.expr]] | None:
    """The expressions that get a value next, or None where they are not all known."""
    parent = module.parent(node)
    variable: ast.AST
    match module.parent(parent) if isinstance(parent, ast.keyword) else parent:
        case ast.IfExp() as choice:
            return [(module, choice)]
        case ast.Assign(targets=[ast.Name() as target]) if module.function(target):
            variable = target
        case ast.Call() as call if found := callee(module, call):
            module, given = found.module, found.arguments
            takers = [p for p in parameters(found.function.args) if given.get(p.arg) is node]
            if not takers:
                return None
            variable = takers[0]
        case ast.Call(func=function):
            return [] if (module.qualified(function) or "").startswith(_CALLERS) else None
        case _:
            return None
    return [(module, read) for read in module.uses(module.flow(variable).definition_at[variable])]


def is_condition(module: Module, node: ast.AST) -> bool:
    """Whether only the truth of the value matters."""
    match parent := module.parent(node):
        case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
            return parent.test is node
        case ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp():
            return is_condition(module, parent)
    return False


def pickles_models(members: Members) -> bool:
    """Whether the project seems to save whole modules, and not only their `state_dict`."""
    return any(
        _is_model(module, call.args[0])
        for module, call in _calls(members, ("save", "dump", "dumps"))
        if call.args and module.qualified(call.func) in _SERIALIZERS
    )


def has_computed_access(members: Members) -> bool:
    """Whether code beside the class gets or sets attributes by names that it is given."""
    module = members.module
    for call in module.nodes(ast.Call):
        match call:
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" as how), args=[owner, ast.Name(), *_]
            ):
                is_outside = how == "setattr" or not owner_of_self(module, owner)
                if is_outside and _may_be_instance(members, module, owner):
                    return True
    return False


def scripts_models(members: Members) -> bool:
    """Whether the project hands anything to TorchScript's compiler."""
    return members.module.project.contains(r"\bjit(\.| import .*)(script|export|is_scripting)\b")


def _calls(members: Members, words: tuple[str, ...]) -> Iterator[tuple[Module, ast.Call]]:
    for word in words:
        for module in _files(members, word):
            yield from ((module, call) for call in module.nodes(ast.Call))


def _is_model(module: Module, value: ast.expr) -> bool:
    if isinstance(value, ast.Dict):
        return any(_is_model(module, entry) for entry in value.values)
    made = built_class(module, value)
    return (
        made.is_module if isinstance(made, Class) else bool(_MODEL_NAME.search(ast.unparse(value)))
    )


def _files(members: Members, word: str) -> list[Module]:
    """The files that hold a word, and into which an instance of the class can get."""
    home = members.module
    if word == "forward":  # Every file has one, and other code expects no more than a method.
        return list(dict.fromkeys(cls.module for cls in members.relatives))
    found = home.project.mentioning(word)
    path = home.source.path
    if found == [home] or path is None or (path.parent / "__init__.py").exists():
        return found
    importers = (path.stem, "import_module", "__import__")
    if any(m is not home for name in importers for m in home.project.mentioning(name)):
        return found
    # A script that nothing imports shares its objects only with what it imports itself.
    return [m for m in found if m is home or _is_imported(m, home)]


def _is_imported(module: Module, importer: Module) -> bool:
    path = module.source.path
    words = {
        word for alias in importer.nodes(ast.alias) for word in importer.imported(alias).split(".")
    }
    return path is not None and not words.isdisjoint({path.stem, path.parent.name})


def _may_be_instance(members: Members, module: Module, receiver: ast.expr) -> bool:
    match _class_of(module, receiver):
        case Class() as cls:
            # A wrapper can pass attributes through to the module inside it.
            return cls in members.relatives or cls.find_method("__getattr__") is not None
        case str(maker):
            return not maker.startswith(("torch.optim.", "argparse."))
    return (module.qualified(receiver) or "").partition(".")[0] not in LIBRARIES


def _class_of(module: Module, node: ast.expr) -> Class | str | None:
    """The class that an expression is, or is an instance of; or else the call that made it."""
    if isinstance(node, ast.Attribute) and (holder := owner_of_self(module, node.value)):
        return Members(holder, holder.lineage).child_class(node.attr)
    if ast.unparse(node) == "super()":
        classes = (outer for outer in module.ancestors(node) if isinstance(outer, ast.ClassDef))
        return next((Class.at(module, outer) for outer in classes), None)
    named = Class.of(module.project.resolve(module, node))
    return owner_of_self(module, node) or named or built_class(module, node)


def _names_attribute(members: Members, module: Module, text: ast.Constant) -> bool:
    match module.parent(text):
        case ast.Call(func=ast.Name(id=how) | ast.Attribute(attr=how), args=[first, *_]) if (
            how in _BY_NAME
        ):
            return first is text or _may_be_instance(members, module, first)
    function = module.function(text)
    method = method_of(module, function) if function else None
    if method is None or method.owner not in members.relatives:
        return False
    return method.node.name.endswith("state__") or any(
        self_attribute(module, node) == "__dict__" and not _only_pops(module, node)
        for node in ast.walk(method.node)
    )


def _only_pops(module: Module, node: ast.AST) -> bool:
    """Whether it is the `self.__dict__.pop(...)` that uncovers a method of the class."""
    return getattr(module.parent(node), "attr", None) == "pop"
