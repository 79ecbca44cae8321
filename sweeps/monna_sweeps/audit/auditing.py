"""An audit from start to end. Its sweep is an ordinary file, and resumes as any other."""

from __future__ import annotations

import hashlib
import itertools
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import monna
from monna import probes
from monna.config import registry
from monna.config.choice import Choice, choose
from monna.config.settings import COMPONENTS
from monna_sweeps import spec
from monna_sweeps.audit import frozen
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.findings import Findings
from monna_sweeps.audit.judging import Judge
from monna_sweeps.audit.verdict import FLAGS, Verdict
from monna_sweeps.console import say
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import launcher
from monna_sweeps.spec.document import dumped
from monna_sweeps.spec.loading import use_plugins
from monna_sweeps.store.location import DEFAULT_FOLDER, Location


def audit(
    entrants: Sequence[Entrant],
    chosen: frozen.Audit,
    out: Path,
    plugins: Sequence[Path] = (),
    data_dir: Path | None = None,
    address: str | None = None,
) -> list[Verdict]:
    """Probe each entrant, run the frozen sweep on all of them, and return a verdict for each.

    The sweep file and its store go into `out`. Bad input is refused before anything is written.
    """
    plugins = list(dict.fromkeys(file.expanduser().resolve() for file in plugins))
    try:
        use_plugins(plugins)
        entrants = [_checked(entrant, chosen) for entrant in entrants]
        probed = [_probe(entrant, frozen.named(chosen.name)) for entrant in entrants]
    except monna.SettingError as error:
        raise InputError(str(error)) from None

    part = [] if chosen == frozen.named(chosen.name) else list(chosen.settings)
    content = _with_built_in_solo(chosen).sweep(entrants) | {"plugins": list(map(str, plugins))}
    judge = train(content, "-".join([_stem(entrants), chosen.name, *part]), out, data_dir, address)
    return [judge.verdict(entrant.label, chosen, flags) for entrant, flags in zip(entrants, probed, strict=True)]


def train(
    content: dict[str, Any], stem: str, out: Path, data_dir: Path | None = None, address: str | None = None
) -> Judge:
    """Write a sweep file with that content into `out`, and train it to its end in the store there."""
    location = Location.choose(out / DEFAULT_FOLDER)
    file = _write_sweep_file(dumped(content), out, stem)
    sweep = spec.load(file)
    outcomes = launcher.train(sweep, location, data_dir, address, watch=Findings(sweep).tell).outcomes
    if failed := sum(not outcome.is_done for outcome in outcomes):
        command = shlex.join(["monna", "status", str(file), "--store", str(location)])
        raise ServiceError(f"{failed} of the audit's trials failed, so it has no verdict. See why: {command}")
    return Judge(sweep, location, outcomes)


def _checked(entrant: Entrant, chosen: frozen.Audit) -> Entrant:
    """Check the entrant, and resolve it. A tuned audit needs it to run in one ranked setting, and any other in all."""
    trials, refusals = {}, []
    for name, setting in chosen.settings.items():
        try:
            for attack in setting.backdoors or ["sign_flip"]:
                trials[name] = monna.Trial(**chosen.trial | setting.trial | entrant.settings, attack=attack)
                _check_built_in(trials[name])
        except monna.BoundError as error:
            refusals.append(f"{entrant.label} cannot run in the setting `{name}` of {chosen.name}: {error}")
    ranked = [trials[name] for name in chosen.ranked if name in trials]
    if not ranked or (refusals and not isinstance(chosen, frozen.TunedAudit)):
        raise InputError(refusals[0])
    resolved = entrant.resolved(ranked[0])
    _check_tuned(resolved, ranked[0].aggregator)
    return resolved


def _check_tuned(entrant: Entrant, rule: Choice[Any]) -> None:
    """Refuse a `tune` that names no option of the rule, or a value that the option does not take."""
    typed = {"name": rule.name} | rule.changed()
    for axis, values in entrant.tuned.items():
        for value in values:
            try:
                choose(COMPONENTS["aggregator"], typed | {axis.removeprefix("aggregator."): value}, "aggregator")
            except monna.SettingError as error:
                raise InputError(f"The `tune` of {rule.name} is not valid: {error}") from None


def _check_built_in(trial: monna.Trial) -> None:
    """Refuse a plug-in that replaces anything but the defence, since the leaderboard was measured without it."""
    defence = [member for step in (*trial.pre_aggregators, trial.aggregator) for member in step.family()]
    for choice in trial.components():
        if not choice.entry.built_in and choice not in defence:
            needed = f"the built-in {choice.entry.kind} `{choice.name}`"
            raise InputError(f"An audit needs {needed}, whose name a plug-in has taken. Rename yours.")


def _with_built_in_solo(chosen: frozen.Audit) -> frozen.Audit:
    """A plug-in that has a `solo` of its own, as the shipped example does, costs the audit only that comparison."""
    if not (registry.protocol.is_hidden("solo") and isinstance(chosen, frozen.TunedAudit)):
        return chosen
    say("Note: a plug-in has taken the name of the protocol `solo`, so the verdict has no row for training alone.")
    settings = {name: replace(setting, solo_rounds=None) for name, setting in chosen.settings.items()}
    return replace(chosen, settings=settings)


def _probe(entrant: Entrant, chosen: frozen.Audit) -> list[str]:
    """Run the probes on the entrant at a server, say what they found, and return their flags."""
    server = chosen.settings["server"].trial
    settings = chosen.trial | server | entrant.settings | {"dataset": "digits", "f": 0, "f_declared": server["f"]}
    try:
        flags = probes.probe(monna.Trial(**settings))
    except monna.BoundError:
        say(f"{entrant.label}: the probes need a rule that a server can run, so they were left out.")
        return []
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
