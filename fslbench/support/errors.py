"""The one exception that a user's mistake raises, and helpers that word it."""

import difflib
import errno
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy from pydantic import BaseModel, ValidationError

OUT_OF_MEMORY = "ran out of memory. Use fewer ways, shots or queries, or a smaller image_size."


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class Skipped(UserError):
    """A method that can't apply under a protocol. A sweep goes on without it, and does not fail."""


class Reason(str):
    """The text of a `Skipped`, where a worker gives an error as text."""


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Join names with commas, counting those past the limit."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: int, noun: str) -> str:
    """`1 class`, `2 classes`."""
    plural = re.sub("y$", "ie", noun) + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest known one."""
    choices = sorted(known)
    lowered = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), lowered, n=1)
    hint = f" Did you mean '{lowered[nearest[0]]}'?" if nearest else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Choices: {listed(choices, 40) or 'none'}.")


def validated[Schema: BaseModel](
    model: type[Schema], values: Mapping[str, Any], kind: str, prefix: str = ""
) -> Schema:
    """Build a pydantic model, naming the first unknown key or bad value as a `kind`.

    `prefix` is what the user typed before each key.
    """
    for key in values:
        if key not in model.model_fields:
            raise unknown(kind, key, model.model_fields)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise UserError(f"Bad {kind}s: {reason}.") from None
        key = prefix + str(problem["loc"][0])
        if problem["type"] == "missing":
            raise UserError(f"The {kind} '{key}' is missing.") from None
        raise UserError(f"Bad {kind} {key}={problem['input']!r}: {reason}.") from None


def located(error: BaseException) -> str:
    """One line for an exception in a plugin: what went wrong, and where in the plugin's code."""
    frames = traceback.extract_tb(error.__traceback__)
    core = Path(__file__).parents[1]
    outside = [
        frame
        for frame in frames
        if not (path := Path(frame.filename)).is_relative_to(core)
        and path.is_file()
        and path.name != "contextlib.py"
    ]
    own = [frame for frame in outside if "site-packages" not in frame.filename][-1:] or outside[:1]
    place = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}{place}"


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn a crash in a plugin's code into an error that names the plugin and the line."""
    try:
        yield
    except UserError, OSError:
        raise
    except Exception as error:
        if _is_lack_of_memory(error):
            raise UserError(f"{culprit} {OUT_OF_MEMORY}") from error
        raise UserError(f"{culprit} failed with {located(error)}") from error


def explained(error: BaseException) -> str:
    """What to tell the user about an error."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            "The disk is full. Free some space (see `fslbench cache`) or point FSLBENCH_CACHE "
            "elsewhere, and repeat the command: finished work is kept."
        )
    if _is_lack_of_memory(error):
        return f"The run {OUT_OF_MEMORY}"
    if isinstance(error, Skipped):
        return Reason(error)
    return str(error) if isinstance(error, UserError | OSError) else located(error)


def _is_lack_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    words = ("can't allocate memory", "out of memory")
    return isinstance(error, MemoryError) or any(each in str(error) for each in words)
