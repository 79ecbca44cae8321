"""MkDocs hooks that lay the site out like the repository, and generate the reference from the code.

A page asks for a generated part with a line such as `<!-- generated: settings -->`. `PARTS` has the names.
"""

import dataclasses
import inspect
import json
import re
import typing
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import griffe
import pydantic
import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import monna
import monna_sweeps
from monna.config import choice, registry
from monna_sweeps.commands.app import app
from monna_sweeps.spec.schema import Section, SweepFile

ROOT = Path(__file__).parents[1]
OUTSIDE_DOCS = ("README.md", "CHANGELOG.md", "cluster.yaml", "examples/*.*", "sweeps/*.*")

Blocks = Iterator[str]
"""Paragraphs, headings and tables of Markdown."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Gives each file the path that it has in the repository, so that one link works both there and in the site."""
    paths = [path for pattern in OUTSIDE_DOCS for path in ROOT.glob(pattern)]
    for file in list(files):
        if file.src_dir == config.docs_dir:
            files.remove(file)
            if file.inclusion.is_included():
                paths.append(Path(config.docs_dir, file.src_path))
    for path in paths:
        files.append(File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"^<!-- generated: (\w+) -->$", lambda line: "\n\n".join(PARTS[line[1]]()), markdown, flags=re.M)


# The parts of the reference.


def commands() -> Blocks:
    group = typer.main.get_command(app)
    for name, command in group.commands.items():
        context = typer.Context(command)
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        yield f"## monna {name}"
        yield f"```text\n{' '.join(['monna', name, *arguments, '[OPTIONS]'])}\n```"
        # A help text marks with \b the paragraphs that a terminal must not wrap.
        yield inspect.cleandoc(command.help).replace("\b\n", "")
        rows = []
        for parameter in command.params:
            usage, meaning = parameter.get_help_record(context)
            if parameter.param_type_name == "argument":
                usage = parameter.metavar
            rows.append([f"`{usage}`", meaning.replace("[", r"\[")])
        yield table(["Argument", "Meaning"], rows)


def sections(model: type[pydantic.BaseModel] = SweepFile, prefix: str = "") -> Blocks:
    for name, field in model.model_fields.items():
        yield f"{'###' if prefix else '##'} `{prefix}{name}`"
        yield attribute_docstring(model, name)
        if section := section_in(field):
            yield from sections(section, f"{prefix}{name}.")
        elif not field.is_required() and field.default not in (None, [], {}):
            yield f"**Default:** {as_yaml(field.default)}"


def settings() -> Blocks:
    defaults = monna.Trial().flat() | {"f_declared": "f"}
    for name in monna.Settings.model_fields:
        yield f"## `{name}`"
        yield attribute_docstring(monna.Settings, name)
        if defaults.get(name) is not None:
            yield f"**Default:** {as_yaml(defaults[name])}"


def components() -> Blocks:
    for kind in registry.KINDS.values():
        entries = [entry for entry in registry.catalogue() if entry.kind == kind.name and entry.built_in]
        entries.sort(key=lambda entry: entry.name)
        yield f"## {kind.name}"
        links = ", ".join(f"[`{entry.name}`](#{kind.name}-{entry.name})" for entry in entries)
        yield f"Built in: {links}. [`@monna.{kind.name}`](decorators.md#{kind.name}) adds your own."
        for entry in entries:
            yield f"### `{entry.name}` {{#{kind.name}-{entry.name}}}"
            yield from prose(inspect.getdoc(entry.target) or "")
            if entry.bound:
                yield f"**Needs:** `{entry.bound}`"
            rows = [
                [f"`{option}`", as_yaml(default), option_docstring(entry.target, option)]
                for option, default in choice.defaults(entry).items()
            ]
            yield table(["Option", "Default", "Meaning"], rows)


def decorators() -> Blocks:
    keywords = {kind.name: [each.name for each in dataclasses.fields(kind.spec)] for kind in registry.KINDS.values()}
    shared = [name for name in keywords["aggregator"] if all(name in names for names in keywords.values())]

    def described(kind: registry.Kind, names: Iterable[str]) -> str:
        return table(["Argument", "Meaning"], [[f"`{name}`", attribute_docstring(kind.spec, name)] for name in names])

    yield "## Arguments of every decorator"
    yield described(registry.aggregator, shared)
    for kind in registry.KINDS.values():
        yield f"## `@monna.{kind.name}` {{#{kind.name}}}"
        yield from prose(docstring_of(source(f"monna.{kind.name}")))
        yield described(kind, [name for name in keywords[kind.name] if name not in shared])


def python() -> Blocks:
    names = [f"monna.{name}" for name in monna.__all__ if name not in registry.KINDS]
    titles = {"class": "Classes", "function": "Functions", "module": "Modules", "attribute": "Constants and types"}
    groups = {title: [name for name in names if source(name).kind.value == kind] for kind, title in titles.items()}
    groups["Sweeps"] = [f"monna_sweeps.{name}" for name in monna_sweeps.__all__]
    public = {source(name).canonical_path for name in names}
    for title, group in groups.items():
        yield f"## {title}"
        for name in group:
            options: dict[str, Any] = {}
            if source(name).is_module:
                options["members"] = list(getattr(monna, source(name).name).__all__)
            if source(name).is_class:
                # A public base has an entry of its own. The members of any other have to be shown here.
                has_public_base = any(base.path in public for base in source(name).resolved_bases)
                options |= {"show_bases": has_public_base, "inherited_members": not has_public_base}
                # Only a class that users construct explains its arguments.
                options["merge_init_into_class"] = "Args:" in docstring_of(source(name))
            yield f"::: {name}\n    options: {json.dumps(options)}"


PARTS = {part.__name__: part for part in (commands, sections, settings, components, decorators, python)}


# Reading docstrings. Those under attributes exist only in the source, which griffe reads.


@cache
def packages() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=[ROOT / "core", ROOT / "sweeps"])
    loader.load("monna")
    loader.load("monna_sweeps")
    loader.resolve_aliases()
    return loader.modules_collection


def source(path: str) -> Any:
    return packages()[path]


def docstring_of(found: Any) -> str:
    return found.docstring.value if found and found.docstring else ""


def attribute_docstring(owner: type, name: str) -> str:
    """The docstring under an attribute, in the class or in the nearest base that has one."""
    bases = [source(f"{base.__module__}.{base.__name__}") for base in owner.__mro__ if is_ours(base)]
    return next(filter(None, (docstring_of(base.members.get(name)) for base in bases)), "")


def option_docstring(target: Any, option: str) -> str:
    """What the `Args:` of a component or of its bases say about an option, or else the option's own docstring."""
    for owner in filter(is_ours, getattr(target, "__mro__", [target])):
        for section in parsed(owner.__doc__ or ""):
            if isinstance(section, griffe.DocstringSectionParameters):
                for parameter in section.value:
                    if parameter.name == option:
                        return parameter.description
    return attribute_docstring(target, option) if isinstance(target, type) else ""


def prose(docstring: str) -> Blocks:
    """A docstring's text and examples, without its `Args:`."""
    for section in parsed(docstring):
        if isinstance(section, griffe.DocstringSectionText):
            yield section.value
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            yield section.value.description


def parsed(docstring: str) -> list[griffe.DocstringSection]:
    return griffe.parse_google(griffe.Docstring(docstring), warnings=False)


def is_ours(thing: Any) -> bool:
    return thing.__module__.startswith("monna")


def section_in(field: pydantic.fields.FieldInfo) -> type[Section] | None:
    """The model of a key that has keys of its own."""
    for each in (field.annotation, *typing.get_args(field.annotation)):
        if inspect.isclass(each) and issubclass(each, Section):
            return each
    return None


# Writing Markdown.


def as_yaml(value: Any) -> str:
    if value == "required":
        return "required"
    return "`" + json.dumps(value, default=str).replace('"', "") + "`"


def table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [header, ["---"] * len(header), *rows]
    # A bar would end the cell, unless it stands in code.
    bar = re.compile(r"\|(?=[^`]*(?:`[^`]*`[^`]*)*$)")
    return "\n".join(
        "| " + " | ".join(bar.sub(r"\\|", " ".join(cell.split())) for cell in line) + " |" for line in lines
    )
