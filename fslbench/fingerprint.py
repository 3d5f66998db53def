"""Hashes that decide whether stored work may be reused."""

import ast
import hashlib
import json
import sys
import uuid
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

# Raise this with any change to the core that can change a score.
PROTOCOL_VERSION = 1
DIGEST_LENGTH = 16


def digest(*values: object) -> str:
    """A short, stable hash of JSON-like values and bytes."""
    hasher = hashlib.sha256()
    for value in values:
        data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:DIGEST_LENGTH]


def source_digest(plugin: type) -> str:
    """A hash of the code behind a class: its module, its bases', and the helpers they import.

    Where that code can't be read (a notebook cell, a class made inside a function), the hash is
    random, so that nothing is reused.
    """
    now = _current_digest(plugin)
    return digest(now, vars(plugin).get("__fslbench_created_from__", now))


def remember_source(plugin: type) -> None:
    """Note the code that a user's class was made from: in a notebook, it outlives edits."""
    if not plugin.__module__.startswith(("fslbench.", "fslbench_")):
        plugin.__fslbench_created_from__ = _current_digest(plugin)  # type: ignore[attr-defined]


def _current_digest(plugin: type) -> str:
    if "<locals>" in plugin.__qualname__:
        return _unrepeatable()
    own = plugin.__module__
    bases = [base for base in plugin.__mro__[1:] if _is_plugin_code(base.__module__, own)]
    return digest(plugin.__qualname__, module_digest(plugin, *bases))


def module_digest(*owners: Any) -> str:
    """A hash of the modules that define these classes or functions, and of their helpers."""
    sources = sources_of(*(getattr(owner, "func", owner).__module__ for owner in owners))
    return _unrepeatable() if sources is None else digest(*sorted(sources.values()))


def sources_of(*modules: str) -> dict[Path, bytes] | None:
    """The source of modules and of the helpers that they import, if all of it can be read."""
    pending, sources = list(modules[::-1]), {}
    while pending:
        name = pending.pop()
        if (file := _file_of(name)) is None:
            return None
        if file not in sources:
            sources[file] = loaded_source(sys.modules.get(name)) or file.read_bytes()
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            imported = _imports(sources[file], package)
            pending += [helper for helper in imported if _is_plugin_code(helper, modules[0])]
    return sources


def loaded_source(module: ModuleType | None) -> bytes | None:
    """A module's source as first seen: a later edit on disk is not the code that is running."""
    file = getattr(module, "__file__", None)
    if module is None or file is None or not Path(file).is_file():
        return None
    # `importlib.reload` gives the module a new spec.
    spec, source = vars(module).get("__fslbench_source__", (False, b""))
    if spec is not module.__spec__:
        source = Path(file).read_bytes()
        vars(module)["__fslbench_source__"] = (module.__spec__, source)
    return source


def _unrepeatable() -> str:
    return uuid.uuid4().hex[:DIGEST_LENGTH]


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


def _is_plugin_code(name: str, plugin: str) -> bool:
    """Whether a module is the plugin's own or the user's, and neither the core nor a library."""
    package = name.partition(".")[0]
    if package == "fslbench":
        return name == "fslbench.backbones.blocks"  # Backbones are built from it.
    if package in sys.stdlib_module_names or (file := _file_of(name)) is None:
        return False
    if package == plugin.partition(".")[0] or package.startswith("fslbench_"):
        return True
    return not {"site-packages", "dist-packages"} & set(file.parts)


def _imports(source: bytes, package: str) -> Iterator[str]:
    for node in _import_statements(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in node.names)


@lru_cache(maxsize=256)
def _import_statements(source: bytes) -> list[ast.AST]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return []  # Importing it says so.
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
