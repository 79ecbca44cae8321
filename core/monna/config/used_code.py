"""Which of the user's code a component runs: its own, and that of the components and modules that it names."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monna.config import registry
from monna.config.options import canonical
from monna.config.registry import Entry
from monna.usercode import mentions, own_modules
from monna.usercode.fingerprint import Fingerprint
from monna.usercode.mentions import IMPORTERS, Mentions
from monna.usercode.source import SCRIPT, Source

_RULES = ("aggregator", "pre_aggregator")
# The names through which code reaches a component by a string, and the kinds that it can reach so.
_LOOKUPS: Mapping[str, Iterable[str]] = {
    "aggregate": _RULES,
    "open_exchange": _RULES,
    "Trial": registry.KINDS,
    "entries": registry.KINDS,
    "choose": registry.KINDS,
}

# The fingerprint that a script's component had before monna ran it, under the one that it has had since.
_before_monna_ran: dict[str, str] = {}


@dataclass(frozen=True)
class Code:
    """The code of one of the user's components."""

    source: Source
    mentions: Mentions
    fingerprint: Fingerprint | None = None
    """Only a script's component has one."""


@dataclass(frozen=True)
class OptionImports:
    """What a component's options name that may be modules of the user's own."""

    plugin: Path | None
    modules: frozenset[str]
    imports_by_string: bool
    strings: frozenset[str]

    def read(self) -> Source:
        named = Mentions(set(IMPORTERS if self.imports_by_string else ()), set(self.strings), set(self.modules))
        return Source.without_text(self.plugin or SCRIPT, "", own_modules.imported_by(named, self.plugin))


class CodeReader:
    """Reads each piece of the user's code once, and keeps it as it was then."""

    def __init__(self) -> None:
        self.code: dict[Entry, Code] = {}
        self.option_imports: dict[OptionImports, Source] = {}

    def sources_of(self, entry: Entry, options: Mapping[str, Any]) -> tuple[Source, ...]:
        """The component's own comes first. The code is not run, so a name counts wherever it appears as a string."""
        if entry.built_in:
            return ()
        given = _in_options(entry, options)
        reached = Mentions(strings=set(given.strings))
        used, waiting = dict[Entry, Code](), [entry]
        while waiting:
            for each in waiting:
                used[each] = self._code_of(each)
                reached.add(used[each].mentions)
            waiting = [each for each in _components_named_in(reached) if each not in used]
        sources = list(dict.fromkeys(code.source for code in used.values()))

        named = self._imported(entry, given, reached.imports_by_string)
        if named.modules.keys() - {name for source in sources for name in source.modules}:
            sources.append(named)
        return tuple(sources)

    def overlook_changes(self) -> None:
        """Planning calls a script's model or data set, which may draw numbers or fill a cache. That is no edit."""
        scripted = {entry: code.fingerprint for entry, code in self.code.items() if code.fingerprint}
        for before in scripted.values():
            for position in before.positions:
                position.restore()
        for entry, before in scripted.items():
            if (digest := _fingerprint(entry).digest) != before.digest:
                _before_monna_ran[digest] = _before_monna_ran.get(before.digest, before.digest)

    def _code_of(self, entry: Entry) -> Code:
        if entry not in self.code:
            self.code[entry] = _in_plugin(entry, entry.source) if entry.source else _in_script(entry)
        return self.code[entry]

    def _imported(self, entry: Entry, given: Mentions, by_string: bool) -> Source:
        strings = frozenset(given.strings if by_string else ())
        imports = OptionImports(entry.file, frozenset(given.modules), by_string, strings)
        if imports not in self.option_imports:
            self.option_imports[imports] = imports.read()
        return self.option_imports[imports]


def _in_plugin(entry: Entry, source: Source) -> Code:
    """What the file's other components mention does not count, unless this one uses them."""
    in_file = {_name_in_code(each) for each in registry.users_components() if each.source == source}
    own = mentions.in_text(source.text, optional=frozenset(in_file - {_name_in_code(entry)}))
    return Code(source, _with_modules(own, source))


def _in_script(entry: Entry) -> Code:
    fingerprint = _fingerprint(entry)
    digest = _before_monna_ran.get(fingerprint.digest, fingerprint.digest)
    source = Source.without_text(SCRIPT, digest, own_modules.imported_by(fingerprint.mentions))
    return Code(source, _with_modules(fingerprint.mentions, source), fingerprint)


def _in_options(entry: Entry, options: Mapping[str, Any]) -> Mentions:
    """The defaults are part of its code, and a nested component answers for itself."""
    fields = entry.schema.model_fields
    given = [value for key, value in options.items() if key not in entry.nested and value is not fields[key].default]
    return Fingerprint(given).mentions


def _components_named_in(code: Mentions) -> Iterator[Entry]:
    if kinds := {kind for name in code.names & _LOOKUPS.keys() for kind in _LOOKUPS[name]}:
        names = set(map(canonical, code.strings))
        yield from (entry for entry in registry.users_components() if entry.kind in kinds and entry.name in names)


def _name_in_code(entry: Entry) -> str:
    return getattr(entry.target, "__name__", entry.name)


def _with_modules(own: Mentions, source: Source) -> Mentions:
    return Mentions.of_all([own, *(module.mentions() for module in source.modules.values())])


def _fingerprint(entry: Entry) -> Fingerprint:
    """Of the decorator's keywords only those that were set count, so that a new keyword changes no id."""
    usual = type(entry.spec)()
    names = sorted(field.name for field in dataclasses.fields(usual))
    told = {name: getattr(entry.spec, name) for name in names if getattr(entry.spec, name) != getattr(usual, name)}
    return Fingerprint([entry.target, told])
