"""An audit from start to end. Its sweep is an ordinary file, and resumes as any other."""

from __future__ import annotations

import hashlib
import itertools
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import monna
from monna import probes
from monna_sweeps import spec
from monna_sweeps.audit import frozen
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.verdict import FLAGS, Verdict, judge
from monna_sweeps.console import say
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import launcher
from monna_sweeps.spec.document import dumped
from monna_sweeps.spec.loading import use_plugins
from monna_sweeps.store.location import DEFAULT_FOLDER, Location
from monna_sweeps.store.outcomes import read_histories


def audit(
    entrants: Sequence[Entrant],
    suite: str,
    out: Path,
    plugins: Sequence[Path] = (),
    data_dir: Path | None = None,
    address: str | None = None,
    further_attacks: Sequence[Any] = (),
) -> list[Verdict]:
    """Probe each entrant, run the frozen sweep named `suite` on all of them, and return a verdict for each.

    The sweep file and its store go into `out`. Bad input is refused before anything is written.
    """
    chosen = frozen.named(suite)
    plugins = list(dict.fromkeys(file.expanduser().resolve() for file in plugins))
    try:
        use_plugins(plugins)
        entrants = [_checked(entrant, chosen) for entrant in entrants]
        probed = [_probe(entrant, chosen) for entrant in entrants]
    except monna.SettingError as error:
        raise InputError(str(error)) from None

    location = Location.choose(out / DEFAULT_FOLDER)
    content = dumped(chosen.sweep(entrants, further_attacks) | {"plugins": list(map(str, plugins))})
    file = _write_sweep_file(content, out, f"{_stem(entrants)}-{chosen.name}")
    sweep = spec.load(file)
    outcomes = launcher.train(sweep, location, data_dir, address).outcomes
    if failed := sum(not outcome.is_done for outcome in outcomes):
        command = shlex.join(["monna", "status", str(file), "--store", str(location)])
        raise ServiceError(f"{failed} of the audit's trials failed, so it has no verdict. See why: {command}")
    histories = read_histories(sweep, location, outcomes)
    return [
        judge(entrant, chosen, sweep, outcomes, histories, flags)
        for entrant, flags in zip(entrants, probed, strict=True)
    ]


def _checked(entrant: Entrant, chosen: frozen.Audit) -> Entrant:
    """Check the entrant in each setting, and return it with absolute paths among its options.

    A path that was typed starts at the working directory, but one in a sweep file would start beside that file.
    """
    for name, setting in chosen.settings.items():
        try:
            trial = monna.Trial(**chosen.trial | setting | entrant.settings, attack="sign_flip")
        except monna.BoundError as error:
            raise InputError(f"{entrant.label} cannot run in the setting `{name}` of {chosen.name}: {error}") from None
        _check_built_in(trial)
    steps = [step.plain() for step in trial.pre_aggregators]
    return Entrant(entrant.label, {"aggregator": trial.aggregator.plain(), "pre_aggregators": steps})


def _check_built_in(trial: monna.Trial) -> None:
    """Refuse a plug-in that replaces anything but the defence, since the leaderboard was measured without it."""
    defence = [member for step in (*trial.pre_aggregators, trial.aggregator) for member in step.family()]
    for choice in trial.components():
        if not choice.entry.built_in and choice not in defence:
            needed = f"the built-in {choice.entry.kind} `{choice.name}`"
            raise InputError(f"An audit needs {needed}, whose name a plug-in has taken. Rename yours.")


def _probe(entrant: Entrant, chosen: frozen.Audit) -> list[str]:
    """Run the probes on the entrant at a server, say what they found, and return their flags."""
    server = chosen.settings["server"]
    settings = chosen.trial | server | entrant.settings | {"dataset": "digits", "f": 0, "f_declared": server["f"]}
    try:
        flags = probes.probe(monna.Trial(**settings))
    except monna.SettingError:
        raise
    except Exception as error:
        raise InputError(f"{entrant.label} fails on ordinary inputs: {type(error).__name__}: {error}") from None
    for flag in flags:
        say(f"{entrant.label}: {flag}. {FLAGS[flag]}")
    if not flags:
        say(f"{entrant.label}: the probes found nothing.")
    return flags


def _stem(entrants: Sequence[Entrant]) -> str:
    """Name the sweep file after the entrants. Labels that differ only in their punctuation get different names."""
    label = " ".join(entrant.label for entrant in entrants)
    plain = re.sub(r"\W+", "-", label, flags=re.ASCII).strip("-")[:40]
    return plain if plain == label else f"{plain}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"


def _write_sweep_file(content: bytes, folder: Path, stem: str) -> Path:
    """Use the first of STEM.yaml, STEM-2.yaml and so on that is new or has this content. Others may be the user's."""
    first = folder / f"{stem}.yaml"
    files = itertools.chain([first], (folder / f"{stem}-{number}.yaml" for number in itertools.count(2)))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            with suppress(FileExistsError), file.open("xb") as stream:
                stream.write(content)
            if file.is_file() and file.read_bytes() == content:
                break
    except OSError as error:
        raise InputError(f"Cannot write the audit to {folder}: {error.strerror}.") from None
    if file != first:
        say(f"The audit's sweep is {file}, since {first.name} is another file.")
    return file
