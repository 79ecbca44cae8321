"""The user's code that a component runs: its own, and that of the components and modules that it names."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monna.config import registry
from monna.config.options import canonical
from monna.config.registry import Entry, Source
from monna.usercode import mentions, siblings
from monna.usercode.fingerprint import Fingerprint
from monna.usercode.mentions import Mentions

SCRIPT = Path("<script>")
"""The file of a source that no plug-in holds."""

_RULES = ("aggregator", "pre_aggregator")
# The names through which code reaches a component by a string, and the kinds that it can reach so.
_LOOKUPS: Mapping[str, Iterable[str]] = {
    "aggregate": _RULES,
    "open_exchange": _RULES,
    "Trial": registry.KINDS,
    "entries": registry.KINDS,
    "choose": registry.KINDS,
}

_before_monna_ran: dict[str, str] = {}


@dataclass(frozen=True)
class Code:
    """Of one of the user's components."""

    source: Source
    mentions: Mentions
    fingerprint: Fingerprint | None = None
    """Of a component that no plug-in file defines."""


def code_of(entry: Entry) -> Code:
    if source := entry.source:
        others = {_name_in_code(each) for each in registry.catalogue() if each.source == source}
        own = mentions.in_text(source.text, unless_named=frozenset(others - {_name_in_code(entry)}))
        return Code(source, _with_siblings(own, source))
    fingerprint = _fingerprint(entry)
    digest = _before_monna_ran.get(fingerprint.digest, fingerprint.digest)
    source = Source.without_text(SCRIPT, digest, siblings.found_for(fingerprint.mentions))
    return Code(source, _with_siblings(fingerprint.mentions, source), fingerprint)


def overlook_changes(entry: Entry, before: Fingerprint) -> None:
    """Planning calls a script's model or data set, which may fill a cache among its globals. That is no edit."""
    if (digest := _fingerprint(entry).digest) != before.digest:
        _before_monna_ran[digest] = _before_monna_ran.get(before.digest, before.digest)


def sources_of(entry: Entry, options: Mapping[str, Any], read: Callable[[Entry], Code] = code_of) -> tuple[Source, ...]:
    """The component's own first. The code is read and not run, so a name counts wherever it appears as a string."""
    if entry.built_in:
        return ()
    given = _in_options(entry, options)
    reached, codes, waiting = Mentions(strings=set(given.strings)), dict[Entry, Code](), [entry]
    while waiting:
        for each in waiting:
            codes[each] = read(each)
            reached.add(codes[each].mentions)
        waiting = [each for each in _named_in(reached) if each not in codes]
    sources = list(dict.fromkeys(code.source for code in codes.values()))

    modules = siblings.found_for(Mentions(reached.names, given.strings, given.modules), entry.file)
    if modules.keys() - {name for source in sources for name in source.siblings}:
        sources.append(Source.without_text(entry.file or SCRIPT, "", modules))
    return tuple(sources)


def _in_options(entry: Entry, options: Mapping[str, Any]) -> Mentions:
    """The defaults are part of its code, and a nested component answers for itself."""
    fields = entry.schema.model_fields
    given = [value for key, value in options.items() if key not in entry.nested and value is not fields[key].default]
    return Fingerprint(given).mentions


def _named_in(code: Mentions) -> Iterator[Entry]:
    if kinds := {kind for name in code.names & _LOOKUPS.keys() for kind in _LOOKUPS[name]}:
        names = set(map(canonical, code.strings))
        named = (entry for entry in registry.catalogue() if entry.kind in kinds and entry.name in names)
        yield from (entry for entry in named if not entry.built_in)


def _name_in_code(entry: Entry) -> str:
    return getattr(entry.target, "__name__", entry.name)


def _with_siblings(own: Mentions, source: Source) -> Mentions:
    whole = Mentions()
    for part in (own, *(siblings.mentions_of(name, sibling) for name, sibling in source.siblings.items())):
        whole.add(part)
    return whole


def _fingerprint(entry: Entry) -> Fingerprint:
    """With what its decorator was told. The rest stays out, so that a new argument of decorators changes no id."""
    usual = type(entry.spec)()
    names = sorted(field.name for field in dataclasses.fields(usual))
    told = {name: getattr(entry.spec, name) for name in names if getattr(entry.spec, name) != getattr(usual, name)}
    return Fingerprint([entry.target, told])
