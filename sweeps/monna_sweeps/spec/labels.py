"""`label` in an attack's mapping, which names it in a report and is no part of the trial."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from monna.config import registry
from monna.config.options import canonical
from monna_sweeps.errors import InputError
from monna_sweeps.spec import schema
from monna_sweeps.spec.naming import spelt


def split(attack: Any) -> tuple[Any, str | None]:
    """The attack as a trial takes it, and its label. A plug-in that has an option of that name keeps it."""
    if not isinstance(attack, dict) or "label" not in attack:
        return attack, None
    entry = registry.attack.entries.get(canonical(str(attack.get("name"))))
    if entry and "label" in entry.schema.model_fields:
        return attack, None
    label = attack["label"]
    try:
        text = schema.one_line("" if isinstance(label, dict | list | None) else spelt(label))
    except ValueError as error:
        raise InputError(f"attack.label: {error}.") from None
    return {key: value for key, value in attack.items() if key != "label"}, text


def spelling(attack: Any) -> str:
    """The same for `foe`, `FOE` and `{name: foe, label: Empire}`."""
    bare = split(attack)[0]
    options = bare if isinstance(bare, dict) else {"name": bare}
    return spelt(dict(sorted(options.items(), key=str)) | {"name": canonical(str(options.get("name")))})


def check_distinct(attacks: Iterable[Any]) -> None:
    """Two attacks of one name would share a column, as if they were seeds of each other."""
    seen: dict[str, str] = {}
    for attack in attacks:
        name = split(attack)[1] or spelt(attack)
        if (first := seen.setdefault(name, spelling(attack))) != spelling(attack):
            raise InputError(f"the attacks {first} and {spelling(attack)} are both called `{name}`. Change a label.")
