"""Finds the code that a plugin's class really uses, and hashes it."""

import ast
import sys
import uuid
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from fslbench.support import syntax
from fslbench.support.fingerprint import digest
from fslbench.support.runtime_values import plain_values


class _Used(NamedTuple):
    """A module, or the share of a package's `__init__.py` that is asked for."""

    name: str
    file: Path
    text: bytes
    meanings: list[str]


def source_digest(plugin: type) -> str:
    """A hash of the meaning of a class's module, its bases', and the helpers that they import.

    Where that code can't be read (a notebook cell, a class made inside a function), the hash is
    random, so that nothing is reused.
    """
    now = _current_digest(plugin)
    created_from = vars(plugin).get("__fslbench_created_from__", now)
    values = [plain_values(each) for each in plugin.__mro__ if _is_plugin_class(each)]
    return digest(now, created_from, values)


def remember_source(plugin: type) -> None:
    """Note the code that a user's class was made from: in a notebook, it outlives edits."""
    if not plugin.__module__.startswith(("fslbench.", "fslbench_")):
        plugin.__fslbench_created_from__ = _current_digest(plugin)  # type: ignore[attr-defined]


def note_sources(plugin: type) -> None:
    """Note the text of a class's packages now: it may be edited before it is hashed."""
    packages = {
        each.__module__.partition(".")[0] for each in filter(_is_plugin_class, plugin.__mro__)
    }
    loaded_source(sys.modules.get(plugin.__module__))
    if not packages:  # One of the core's own, which every command registers.
        return
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages:
            loaded_source(module)


def imported_sources(module: str) -> dict[Path, bytes]:
    """The source of a module and of all that importing it runs, libraries excepted."""
    return {used.file: used.text for used in _walk([module], neighbours=True)}


def loaded_source(module: ModuleType | None) -> bytes | None:
    """A module's source as first seen: a later edit on disk is not the code that is running."""
    file = getattr(module, "__file__", None)
    if module is None or file is None:
        return None
    # `importlib.reload` gives the module a new spec.
    spec, source = vars(module).get("__fslbench_source__", (False, None))
    if spec is not module.__spec__ and Path(file).is_file():
        source = Path(file).read_bytes()
        vars(module)["__fslbench_source__"] = (module.__spec__, source)
    return source


def _current_digest(plugin: type) -> str:
    classes = [plugin, *filter(_is_plugin_class, plugin.__mro__[1:])]
    if any("<locals>" in each.__qualname__ or not _file_of(each.__module__) for each in classes):
        return uuid.uuid4().hex
    # The class's own file may be renamed or moved. Its helpers are known by their names.
    meanings = {
        ("" if used.name == plugin.__module__ else used.name, meaning)
        for used in _walk([each.__module__ for each in classes])
        for meaning in used.meanings
    }
    return digest(plugin.__qualname__, sorted(meanings))


def _walk(roots: list[str], neighbours: bool = False) -> Iterator[_Used]:
    """These modules and their helpers. Of a package, only the members that are asked for."""
    packages = {root.partition(".")[0] for root in roots}
    pending = [(root, "") for root in reversed(roots)]  # a module, and the attribute wanted
    seen = set()
    while pending:
        name, attribute = pending.pop()
        if not (file := _file_of(name)):
            continue
        is_package = file.stem == "__init__"
        wanted = attribute if is_package and not neighbours else "*"
        if (name, wanted) in seen:
            continue
        seen.add((name, wanted))
        text = loaded_source(sys.modules.get(name)) or file.read_bytes()
        meanings, imports = _read(text, wanted)
        yield _Used(name, file, text, meanings)
        parent = name.rpartition(".")[0]
        found = [(parent, ""), *_resolved(imports, name if is_package else parent)]
        pending += [each for each in found if _is_helper(each[0], packages)]


@lru_cache(maxsize=512)
def _read(text: bytes, wanted: str) -> tuple[list[str], list[syntax.Import]]:
    """Hashes of a module's meaning, and the imports to follow.

    `wanted` is "*" for all of it. Otherwise it is a package's `__init__.py`, of which only its own
    code counts, and the imports that bind the wanted name or a name that this code uses.
    """
    try:
        body = ast.parse(text).body
    except SyntaxError:
        return [digest(text)], []  # Importing it says so.
    if wanted == "*":
        return [syntax.meaning(body)], list(syntax.imports(body))
    own = [statement for statement in body if not syntax.only_lists(statement)]
    needed = {wanted, "*", *syntax.names_in(own)}
    gathered = [each for each in syntax.imports(body) if each.bound in needed]
    meanings = [*map(digest, gathered), *([syntax.meaning(own)] if own else [])]
    return meanings, [*gathered, *syntax.imports(own)]


def _resolved(imports: Iterable[syntax.Import], package: str) -> Iterator[tuple[str, str]]:
    for module, attribute, _ in imports:
        if package or not module.startswith("."):
            name = resolve_name(module, package)
            yield name, attribute
            yield f"{name}.{attribute}", "*"  # The attribute may be a module.


def _is_plugin_class(base: type) -> bool:
    """A base that the user wrote, or that any plugin derived from one of the core's."""
    packages = [each.__module__.partition(".")[0] for each in base.__mro__]
    if packages[0] == "fslbench":
        return False
    return "fslbench" in packages or packages[0] == "__main__" or _is_helper(base.__module__, ())


def _is_helper(name: str, plugin_packages: Iterable[str]) -> bool:
    """Whether a module is a plugin's or the user's, and neither the core nor a library."""
    package = name.partition(".")[0]
    if package in ("", "fslbench") or package in sys.stdlib_module_names:
        return False
    if package in plugin_packages or package.startswith("fslbench_"):
        return True
    file = _file_of(package) or _file_of(name)
    return file is not None and not _is_installed(file)


@cache
def _is_installed(file: Path) -> bool:
    """Whether pip put this top-level module here, also with `--target` into any folder."""
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    folder = file.parents[1] if file.stem == "__init__" else file.parent
    entry = f"\n{file.relative_to(folder).as_posix()},".encode()
    return any(entry in b"\n" + each.read_bytes() for each in folder.glob("*.dist-info/RECORD"))


def _file_of(name: str) -> Path | None:
    """A module's Python file. One that only a function imports is found without being run."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        spec = None
        for part in name.split("."):
            folders = list(spec.submodule_search_locations or ()) if spec else None
            if (spec := PathFinder.find_spec(part, folders)) is None:
                return None
        file = spec.origin if spec else None
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None
