"""The API reference, from the public names' docstrings and their attributes' comments."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import fslbench
from fslbench.methods.options import Options, description
from fslbench.results.comparison import Comparison
from fslbench.runs.classifier import Prediction
from fslbench.runs.conformance import Verdicts
from fslbench.sweeps.sweeping import Outcome

LINE = 96
# Users get these from functions, and never make them.
RETURNED = {each.__name__: each for each in (Comparison, Outcome, Prediction, Verdicts)}
FOR_USERS = {
    "Running": "run tune sweep Outcome check Verdicts",
    "Reading results": "table compare Comparison plot report load_results Record",
    "Using a model": "predict Prediction load_classifier Classifier export load_model Model",
    "Data and the cache": "describe export_episodes cache_usage clear_cache",
    "Errors": "UserError Skipped",
}
FOR_METHODS = {
    "Bases": "Method FeatureMethod Adapter Adapted Tuner EpisodicMethod Pretraining",
    "What a method is given": "Task TrainingTask Batch Context Setting",
    "Declarations": "hookimpl Citation Between",
    "Options": "Options FeatureOptions StageOptions EpisodicOptions PretrainingOptions",
}
FOR_PARTS = {
    "Training": "Stage Update Episodic Batches schedule augment seeded progress",
    "Tensors": "unit cosines squared_distances nearest_neighbours quick_linear QuickLinear",
    "Backbones": "Backbone Clip ConvBlock Norm",
    "Datasets, samplers and figures": "Dataset Listing Example Download Sampler Sizes Figure",
}
# These are values, which can't have a docstring.
VALUES = {
    "hookimpl": "The decorator that marks a plugin's hooks, such as `fslbench_methods`.",
    "Adapted": "What an `Adapter` makes of a support: a dict of named tensors.",
}


def api(sections: dict[str, str]) -> str:
    parts = []
    for title, names in sections.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += [f"### `{name}`", *([VALUES[name]] if name in VALUES else _entry(name))]
    return "\n\n".join(parts)


def _entry(name: str) -> Iterator[str]:
    subject = inspect.unwrap(RETURNED.get(name) or getattr(fslbench, name))
    source = inspect.getsource(subject)
    node: Any = ast.parse(source).body[0]
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"fslbench.{name} needs a docstring.")
    if isinstance(node, ast.FunctionDef):
        yield f"```python\n{_signature(subject, node)}\n```"
        yield docstring
        return
    yield docstring
    if hasattr(fslbench, base := subject.__base__.__name__):
        yield f"It is a subclass of [`{base}`](#{base.lower()})."
    if members := list(_members(subject, node, source.splitlines())):
        yield "\n".join(members)


def _members(owner: type, definition: ast.ClassDef, lines: list[str]) -> Iterator[str]:
    """Its fields, and the attributes and functions that are explained. The rest is internal."""
    is_plain_data = is_dataclass(owner) or issubclass(owner, tuple)
    for node in definition.body:
        match node:
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]) if name[0] != "_":
                described = issubclass(owner, Options) and description(owner, name)
                text = described or _comment(node, lines)
                if text or is_plain_data:
                    yield f"- `{_declaration(name, node)}`{_after_a_colon(text)}"
            case ast.FunctionDef(name) if name[0] != "_" and ast.get_docstring(node):
                yield f"- `{_call(node)}`{_after_a_colon(ast.get_docstring(node) or '')}"


def _declaration(name: str, node: Any) -> str:
    """With its default if that is a plain value, or else with its type."""
    value = node.value
    if isinstance(value, ast.Call) and value.args:  # Field(default, ...)
        value = value.args[0]
    if isinstance(value, ast.Constant):
        return f"{name} = {value.value!r}"
    kind = ast.unparse(node.annotation) if hasattr(node, "annotation") else ""
    return f"{name}: {re.sub(r'^ClassVar.(.*).$', lambda inner: inner[1], kind)}".rstrip(": ")


def _call(function: ast.FunctionDef) -> str:
    if any("property" in ast.unparse(each) for each in function.decorator_list):
        return function.name
    arguments = function.args
    names = [each.arg for each in arguments.args[1:]]
    names += [f"*{arguments.vararg.arg}"] if arguments.vararg else []
    names += [f"**{arguments.kwarg.arg}"] if arguments.kwarg else []
    return f"{function.name}({', '.join(names)})"


def _comment(node: ast.stmt, lines: list[str]) -> str:
    """The comments above an attribute and beside it."""
    above = re.search(r"(\n *# .*)*$", "\n".join(lines[: node.lineno - 1]))
    beside = lines[node.lineno - 1].partition("  # ")[2]
    return " ".join([re.sub(r"\n *# ", " ", above[0] if above else ""), beside]).strip()


def _after_a_colon(text: str) -> str:
    return f": {' '.join(text.split())}" if text else ""


def _signature(function: Any, node: ast.FunctionDef) -> str:
    """With its defaults and its result, in lines that fit a page."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    result = ast.unparse(node.returns).strip("'") if node.returns else "None"
    text = f"fslbench.{node.name}{inspect.Signature(parameters)} -> {result}"
    return textwrap.fill(text, LINE, subsequent_indent="    ", break_on_hyphens=False)
