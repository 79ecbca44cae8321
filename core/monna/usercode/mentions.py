"""What a piece of code mentions, from which monna tells the modules and components that it may use."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

IMPORTERS = frozenset({"import_module", "__import__"})


@dataclass
class Mentions:
    names: set[str] = field(default_factory=set)
    """The names of variables, functions and attributes."""
    strings: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    """What it imports. For `from a import b` both `a` and `a.b`, which may be no module."""

    @classmethod
    def of_all(cls, parts: Iterable["Mentions"]) -> "Mentions":
        whole = cls()
        for part in parts:
            whole.add(part)
        return whole

    def add(self, other: "Mentions") -> None:
        self.names |= other.names
        self.strings |= other.strings
        self.modules |= other.modules

    @property
    def imports_by_string(self) -> bool:
        """Whether any of its strings may name a module that it imports."""
        return not IMPORTERS.isdisjoint(self.names)


@lru_cache(maxsize=1024)
def in_text(text: str, package: str = "", optional: frozenset[str] = frozenset()) -> Mentions:
    """What a module's text mentions. Its relative imports start at `package`.

    The functions and classes in `optional` count only if the rest of the text uses them.
    """
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):  # running it will say where
        return Mentions()
    unused = [each for each in statements if getattr(each, "name", None) in optional]
    found = _in_nodes([each for each in statements if each not in unused], package)
    while named := [each for each in unused if getattr(each, "name", None) in found.names]:
        unused = [each for each in unused if each not in named]
        found.add(_in_nodes(named, package))
    return found


@lru_cache(maxsize=1024)
def syntax_of(text: str) -> str:
    """The same for texts that differ only in comments and layout."""
    try:
        return ast.dump(ast.parse(text))
    except (SyntaxError, ValueError):  # in a module that is never imported
        return text


def _in_nodes(nodes: Iterable[ast.AST], package: str) -> Mentions:
    found, waiting = Mentions(), list(nodes)
    while waiting:
        match node := waiting.pop():
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [ast.Constant(str(module))], []) if (
                name in IMPORTERS
            ):
                found.modules.add(module)
                continue
            case ast.Import(aliases):
                found.modules |= {alias.name for alias in aliases}
            case ast.ImportFrom(module, aliases, level):
                found.names |= {alias.name for alias in aliases if alias.asname}
                if package or not level:
                    base = package.rsplit(".", level - 1)[0] if level else ""
                    whole = ".".join(filter(None, [base, module]))
                    found.modules |= {whole, *(f"{whole}.{alias.name}" for alias in aliases)}
            case ast.Name(name) | ast.Attribute(attr=name):
                found.names.add(name)
            case ast.Constant(str(string)):
                found.strings.add(string)
        waiting += ast.iter_child_nodes(node)
    return found
