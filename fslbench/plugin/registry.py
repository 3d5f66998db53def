"""Loads plugins one at a time, so that a broken one leaves the others working."""

import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

import fslbench
from fslbench.plugin import hooks
from fslbench.support.console import warn
from fslbench.support.errors import UserError, located, unknown
from fslbench.support.fingerprint import digest, files_below
from fslbench.support.sources import imported_sources, loaded_source

BASE_CLASSES = {
    "method": "Method",
    "pretraining": "Pretraining",
    "dataset": "Dataset",
    "sampler": "Sampler",
    "backbone": "Backbone",
    "figure": "Figure",
}
_added_folders: list[str] = []


class Registry:
    """The classes that the core, the installed plugins and some plugin files offer."""

    def __init__(self, files: Iterable[Path | str] = ()) -> None:
        self._offers: dict[tuple[str, str], dict[type, str]] = defaultdict(dict)
        self._broken: list[str] = []
        for entry in sorted(entry_points(group="fslbench"), key=lambda entry: entry.name):
            origin = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.name
            self._add(entry.name, origin, entry.load)
        # Their text is noted now: by the time it is hashed, it may have been edited.
        packages = {
            offer.__module__.partition(".")[0] for o in self._offers.values() for offer in o
        }
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in packages:
                loaded_source(module)
        _forget_neighbours()
        for file in dict.fromkeys(Path(file).expanduser().resolve() for file in files):
            if not file.is_file() or file.suffix != ".py":
                raise UserError(f"The plugin {file} is not a Python file.")
            self._add(str(file), file.name, partial(_import_file, file))

    def names(self, kind: str) -> list[str]:
        return sorted(name for offered, name in self._offers if offered == kind)

    def offers(self, kind: str, name: str) -> dict[Any, str]:
        """Each class of this name, with the distribution or file that it comes from."""
        return self._offers.get((kind, name), {})

    def offered_by(self, origin: str) -> list[Any]:
        every = (item for offers in self._offers.values() for item in offers.items())
        return [offer for offer, source in every if source == origin]

    def get(self, kind: str, name: str) -> Any:
        offers = self.offers(kind, name)
        if not offers:
            error = unknown(kind, name, self.names(kind))
            broken = f" These plugins failed to load: {', '.join(self._broken)}."
            raise UserError(f"{error}{broken}") if self._broken else error
        if len(offers) > 1:
            origins = " and ".join(offers.values())
            raise UserError(f"The {kind} '{name}' is defined by both {origins}. Rename one.")
        return next(iter(offers))

    def _add(self, title: str, origin: str, load: Callable[[], object]) -> None:
        try:
            offered = _offered_by(load())
        except (Exception, SystemExit) as error:
            self._broken.append(title)
            reason = error if isinstance(error, UserError) else located(error)
            warn(f"The plugin {title} is broken and was skipped. {reason}")
            return
        for kind, offer in offered:
            loaded_source(sys.modules.get(offer.__module__))
            self._offers[kind, offer.name][offer] = origin


def summary(offer: object) -> str:
    """The first line of a class's own docstring."""
    return inspect.cleandoc(offer.__doc__ or "").partition("\n")[0]


def check_offer(kind: str, offer: Any) -> None:
    base = BASE_CLASSES[kind]
    if not (isinstance(offer, type) and issubclass(offer, getattr(fslbench, base))):
        raise UserError(f"{offer!r} is not a subclass of fslbench.{base}.")
    if kind == "method" and issubclass(offer, fslbench.Pretraining):
        raise UserError(f"{offer.__name__} is a pretraining. Return it from fslbench_pretrainings.")
    name = getattr(offer, "name", None)
    if not isinstance(name, str) or not name:
        raise UserError(f"The {kind} {offer.__name__} needs a `name`.")


def _offered_by(plugin: object) -> list[tuple[str, Any]]:
    manager = pluggy.PluginManager("fslbench")
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise UserError("It has no function marked @fslbench.hookimpl, such as fslbench_methods.")
    offered = [
        (kind, offer)
        for kind in BASE_CLASSES
        for offers in getattr(manager.hook, f"fslbench_{kind}s")()
        for offer in offers
    ]
    for kind, offer in offered:
        check_offer(kind, offer)
    return offered


def plugin_files(file: Path, registry: Registry) -> dict[str, bytes]:
    """A loaded plugin file, then the neighbours that it imports or names, by relative path."""
    files = imported_sources(_module_name(file))
    for offer in registry.offered_by(file.name):
        for named in (Path(path).resolve() for path in getattr(offer, "input_files", ())):
            if named.is_relative_to(file.parent):
                inner = [named] if named.is_file() else files_below(named).values()
                files |= {path: path.read_bytes() for path in inner}
    return {
        path.relative_to(file.parent).as_posix(): content
        for path, content in files.items()
        if path.is_relative_to(file.parent)
    }


def _module_name(file: Path) -> str:
    return f"fslbench_file_{digest(str(file))}"


def _forget_neighbours() -> None:
    """Unload what earlier plugin files imported from their folders, which may have changed."""
    for folder in _added_folders:
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            stem = os.path.join(folder, *name.split("."))
            if file in (f"{stem}.py", os.path.join(stem, "__init__.py")):
                del sys.modules[name]
        with suppress(ValueError):
            sys.path.remove(folder)
    _added_folders.clear()


def _import_file(file: Path) -> object:
    """Run a file afresh. Like a script, it may import its neighbours."""
    spec = spec_from_file_location(_module_name(file), file)
    assert spec is not None
    if (folder := str(file.parent)) not in sys.path:
        sys.path.append(folder)
        _added_folders.append(folder)
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Compiled from the text that is fingerprinted: bytecode can miss an edit within one second.
    exec(compile(loaded_source(module) or b"", file, "exec"), vars(module))
    return module
