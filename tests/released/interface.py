"""The names that programs can use: what each module defines, the exports' parameters, and the commands' flags."""

import ast
import importlib
import inspect
from pathlib import Path

import pydantic
import typer.main

import monna
import monna_sweeps
from monna_sweeps import cli

PACKAGES = (monna, monna_sweeps)


def defined():
    """By module, the public names that its own source binds, and those in its `__all__`."""
    names = {}
    for package in PACKAGES:
        folder = Path(package.__file__).parent
        for file in sorted(folder.rglob("*.py")):
            if file.stem != "__main__":
                module = ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")
                bound = {*_bound(ast.parse(file.read_text(encoding="utf-8")).body)}
                imported = importlib.import_module(module)
                bound = {name for name in bound if hasattr(imported, name)} | {*getattr(imported, "__all__", ())}
                names[module] = sorted(name for name in bound if not name.startswith("_"))
    return names


def _bound(statements):
    for statement in statements:
        match statement:
            case ast.FunctionDef() | ast.ClassDef():
                yield statement.name
            case ast.Assign() | ast.AnnAssign():
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        yield node.id


def exported():
    """The dotted names of the callable exports, and of the public methods that the packages give them."""
    yield "monna.plugins.use"
    for package in PACKAGES:
        for name in package.__all__:
            if callable(target := getattr(package, name)):
                yield f"{package.__name__}.{name}"
            if inspect.isclass(target):
                for method, function in inspect.getmembers(target, inspect.isfunction):
                    if not method.startswith("_") and function.__module__.startswith("monna"):
                        yield f"{package.__name__}.{name}.{method}"


def parameters(dotted):
    """The names that can be given by position, in order, those that can by keyword, and those that must be given."""
    package, *path = dotted.split(".")
    target = importlib.import_module(package)
    for name in path:
        target = getattr(target, name)
    if inspect.isclass(target) and issubclass(target, pydantic.BaseModel):
        return {"positional": [], "keyword": list(target.model_fields), "required": []}
    try:
        every = inspect.signature(target).parameters.values()
    except ValueError:  # an exception with no __init__ of its own
        every = []
    named = [one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return {
        "positional": [one.name for one in named if one.kind is not one.KEYWORD_ONLY],
        "keyword": [one.name for one in named if one.kind is not one.POSITIONAL_ONLY],
        "required": [one.name for one in named if one.default is one.empty],
    }


def flags():
    """By command, its flags and the names of its arguments."""
    commands = typer.main.get_command(cli.app).commands
    return {name: [flag for one in command.params for flag in one.opts] for name, command in commands.items()}
