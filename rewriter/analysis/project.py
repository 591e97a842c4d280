"""The repository or package around a file. It is read only when a fix depends on it."""

from __future__ import annotations

import ast
import itertools
import os
import re
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rewriter.analysis.module import Module
from rewriter.analysis.scopes import FunctionNode
from rewriter.source.files import python_files
from rewriter.source.text import Source

_ROOT_MARKS = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_MAX_REEXPORTS = 12
_CACHED_MODULES = 200
_SERIALS = itertools.count()


@dataclass(frozen=True)
class Symbol:
    """A function or class that the project defines."""

    module: Module
    node: FunctionNode | ast.ClassDef


class UnreadableProject(Exception):
    """A file that a fix depends on does not parse, so what it does is not known."""


class Project:
    def __init__(self, root: Path | None, deep: bool = True) -> None:
        self.root, self._deep = root, deep
        self.serial = next(_SERIALS)  # Tells the worker when to drop what it has read.
        self.current: Module | None = None  # The file being fixed, with its edits so far.
        self._modules: OrderedDict[Path, Module | None] = OrderedDict()
        self._mentions: dict[str, list[Path]] = {}
        self._current_path: Path | None = None
        self._imports: dict[tuple[Path, str], Path | None] = {}
        self._matches: dict[str, bool] = {}

    def open(self, source: Source) -> Module:
        # Trimmed only between files, so that within one each file has a single `Module`.
        while len(self._modules) > _CACHED_MODULES:
            self._modules.popitem(last=False)
        self.current = Module(source, self)
        self._current_path = source.path and source.path.resolve()
        return self.current

    def mentioning(self, word: str) -> list[Module]:
        """The files that hold a word anywhere. Raises `UnreadableProject` if one is broken."""
        if word not in self._mentions:
            plain = word.encode() if word.isascii() else b""  # Otherwise encodings differ.
            pattern = re.compile(re.escape(plain) + rb"(?<!\w.{%d})(?!\w)" % len(plain))
            self._mentions[word] = [p for p, data in self._contents.items() if pattern.search(data)]
        found = [self.current] if self.current and word in self.current.words else []
        for path in self._mentions[word]:
            module = self._load(path)
            if module is None:
                raise UnreadableProject(f"{path.name} mentions `{word}` and does not parse")
            if module is not self.current:
                found.append(module)
        return found

    def contains(self, pattern: str) -> bool:
        """Whether any file's text matches a regular expression. Nothing is parsed."""
        if self.current and re.search(pattern, self.current.source.text):
            return True
        if pattern not in self._matches:
            search = re.compile(pattern.encode()).search
            self._matches[pattern] = any(map(search, self._contents.values()))
        return self._matches[pattern]

    def resolve(self, module: Module, node: ast.expr) -> Symbol | None:
        """The project's function or class that a name or dotted name certainly stands for."""
        if dotted := module.qualified(node):
            return self._imported(module, dotted, _MAX_REEXPORTS)
        if not isinstance(node, ast.Name):
            return None
        owner = module.scope(node).owner(node.id)
        if owner is None:
            return self._member(module, node.id, _MAX_REEXPORTS)
        binder, *others = owner.bindings[node.id]
        is_definition = isinstance(binder, FunctionNode | ast.ClassDef)
        return Symbol(module, binder) if is_definition and not others else None  # type: ignore[arg-type]

    def _imported(self, importer: Module, dotted: str, hops: int) -> Symbol | None:
        package, _, name = dotted.rpartition(".")
        if not package.strip("."):
            package = dotted.removesuffix(name)
        module = self._find_module(importer, package) if package else None
        return self._member(module, name, hops - 1) if module and hops else None

    def _member(self, module: Module, name: str, hops: int) -> Symbol | None:
        bindings = module.index.top.bindings
        match bindings.get(name, []):
            case [ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() as node]:
                return Symbol(module, node)
            case [ast.alias() as alias]:
                return self._imported(module, module.imported(alias), hops)
            case []:
                for star in reversed(bindings.get("*", [])):
                    assert isinstance(star, ast.alias)
                    dotted = module.imported(star).removesuffix("*") + name
                    if found := self._imported(module, dotted, hops // 2):
                        return found
        return None

    def _find_module(self, importer: Module, dotted: str) -> Module | None:
        if importer.source.path is None or self.root is None:
            return None
        key = (importer.source.path, dotted)
        if key not in self._imports:
            self._imports[key] = _locate(self.root, importer.source.path.resolve().parent, dotted)
        path = self._imports[key]
        return self._load(path) if path else None

    @cached_property
    def _contents(self) -> dict[Path, bytes]:
        if self.root is None:
            return {}
        paths = python_files(self.root) if self._deep else sorted(self.root.glob("*.py"))
        return {path.resolve(): _read(path) for path in paths}

    def _load(self, path: Path) -> Module | None:
        if path == self._current_path:
            return self.current
        if path not in self._modules:
            try:
                self._modules[path] = Module(Source.decode(path.read_bytes(), path), self)
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
                self._modules[path] = None
        self._modules.move_to_end(path)
        return self._modules[path]


class Projects:
    """Finds each file's project, which does not depend on the paths that the user named."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, tuple[Path, bool]] = {}
        self._open: dict[tuple[Path, bool], Project] = {}

    def open(self, source: Source) -> Module:
        if source.path is None:
            return Project(None).open(source)
        folder = source.path.resolve().parent
        if folder not in self._by_folder:
            self._by_folder[folder] = _find_root(folder)
        key = self._by_folder[folder]
        if key not in self._open:  # Files come in path order, so the last project is done with.
            self._open = {key: Project(*key)}
        return self._open[key].open(source)


def _locate(root: Path, here: Path, dotted: str) -> Path | None:
    """The file of the project that an import in the folder `here` names."""
    relative = dotted.lstrip(".")
    if level := len(dotted) - len(relative):
        folders = [here, *here.parents][level - 1 : level]
    elif relative.partition(".")[0] in ("torch", "numpy", "builtins"):
        return None
    else:
        folders = [_above_packages(here), root, root / "src", root.parent]
    for folder in folders:
        base = folder.joinpath(*relative.split("."))
        for path in (base / "__init__.py", Path(f"{base}.py")):
            if path.is_relative_to(root) and os.path.isfile(path):  # noqa: PTH113
                return path.resolve()
    return None


def _find_root(folder: Path) -> tuple[Path, bool]:
    """The project's folder, and whether the folders below it belong to it."""
    around = list(itertools.takewhile(_may_be_project, (folder, *folder.parents)))
    for candidate in around:
        if any(os.path.lexists(candidate / mark) for mark in _ROOT_MARKS):
            return candidate, True
    above = _above_packages(folder)
    top = folder if above == folder else above / folder.relative_to(above).parts[0]
    # A package needs no `__init__.py`, but then its files' imports show where it starts.
    text = b"".join(_read(path) for path in folder.glob("*.py"))
    starts = set(re.findall(rb"^\s*(?:from|import) (\w+)\.", text, re.MULTILINE))
    level = max(map(len, re.findall(rb"^\s*from (\.+)", text, re.MULTILINE)), default=0)
    named = [candidate for candidate in around if os.fsencode(candidate.name) in starts][:1]
    packages = [*named, *around[:level][-1:], *([top] if above != folder else [])]
    if not packages:  # A loose script: it may lie in a home folder, so look no deeper.
        return folder, False
    return min(packages, key=lambda package: len(package.parts)), True


def _may_be_project(folder: Path) -> bool:
    return folder not in (Path.home(), folder.parent) and folder.name != "site-packages"


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""  # What cannot be read cannot be imported either.


def _above_packages(folder: Path) -> Path:
    while os.path.lexists(folder / "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return folder
