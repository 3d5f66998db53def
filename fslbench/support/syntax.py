"""What a piece of Python means: its syntax tree without the prose, alike on every Python."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fslbench.support.fingerprint import digest

# Fields that say how something was spelt, or that follow from its place.
_SPELLING = ("kind", "type_comment", "ctx", "is_lazy")


class Import(NamedTuple):
    """One name that an import statement binds."""

    module: str  # as written, with any leading dots
    attribute: str  # "*" for the whole module
    bound: str  # "*" where a star leaves that open


def meaning(statements: Iterable[ast.stmt]) -> str:
    """A hash that ignores comments, layout, docstrings, citations, and names for display."""
    return digest(_plain(list(statements)))


def imports(statements: Iterable[ast.stmt]) -> Iterator[Import]:
    """The imports in these statements, also those inside functions."""
    for node in _nodes(statements):
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from (Import(module, each.name, each.asname or each.name) for each in node.names)
        elif isinstance(node, ast.Import):
            for each in node.names:
                package = each.name.partition(".")[0]
                yield Import(each.name, "*", each.asname or package)
                if not each.asname:  # `import a.b` brings all of `a` within reach.
                    yield Import(package, "*", package)


def names_in(statements: Iterable[ast.stmt]) -> set[str]:
    return {node.id for node in _nodes(statements) if isinstance(node, ast.Name)}


def only_lists(statement: ast.stmt) -> bool:
    """Whether a statement of a package's `__init__.py` only gathers or registers its members."""
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Assign(targets=[ast.Name("__all__")]):
            return True
        case ast.FunctionDef(name=name):
            return name.startswith("fslbench_")
    return _is_prose(statement)


def _nodes(statements: Iterable[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def _is_prose(node: object) -> bool:
    match node:
        case ast.Expr(ast.Constant()) | ast.Pass():
            return True
        case ast.Assign(value=ast.Call(ast.Name("Citation") | ast.Attribute(attr="Citation"))):
            return True
        case ast.Assign([ast.Name("display_name")], ast.Constant()):
            return True
    return False


def _plain(node: object) -> object:
    """Nested lists. Empty fields are left out, because each Python adds some."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_prose(item)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    match node:
        case ast.Call(ast.Name("Field") | ast.Attribute(attr="Field")):
            fields["keywords"] = [each for each in node.keywords if each.arg != "description"]
    kept = {name: _plain(value) for name, value in fields.items() if name not in _SPELLING}
    filled = {name: value for name, value in kept.items() if value not in ([], "None")}
    return [type(node).__name__, filled]
