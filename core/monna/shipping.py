"""Sending planned trials, and the user's code that their ids cover, to processes that share no disk with this one."""

import pickle
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monna import plugins
from monna.capture import Capture
from monna.config import registry
from monna.config.choice import Choice, Pinned
from monna.errors import SettingError
from monna.trial import Trial
from monna.usercode import confinement, pickling
from monna.usercode.confinement import Confinement
from monna.usercode.importer import PLUGIN_PREFIX
from monna.usercode.script_state import ScriptState
from monna.usercode.source import OwnModule, Source
from monna.usercode.values import in_order

# On a worker, that of the parcel which it has installed.
_script_state = ScriptState({}, [])


@dataclass(frozen=True)
class Parcel:
    """The user's code that the trials of one sweep run."""

    plugins: list[Source]
    modules: dict[str, OwnModule]
    """The user's own modules, also those that only a script imports or an option names."""
    scripted: bytes
    """The components of a script or notebook, and what it may have set in modules, pickled."""
    digests: dict[tuple[str, str], str | None]
    """For each of the user's components, by kind and name, the digest of its source. A script's unused one has None."""

    @classmethod
    def of(cls, capture: Capture, sources: Iterable[Source]) -> "Parcel":
        """All that the capture's trials use, and the plug-ins `sources`."""
        digests = {
            (entry.kind, entry.name): entry.source.digest if entry.source else None
            for entry in registry.users_components()
        }
        digests |= {(entry.kind, entry.name): code.source.digest for entry, code in capture.code.items()}
        modules = {name: module for source in capture.sources for name, module in source.modules.items()}
        return cls(list(sources), modules, _packed_scripts(capture), digests)

    def install(self) -> None:
        """Make this process a worker, whose components are those of the process that made the parcel."""
        global _script_state
        confinement.current = Confinement()
        plugins.install(self.plugins, self.modules)
        # Unpickling imports modules, whose decorators may register components that the script had replaced since.
        before = registry.users_components()
        entries, module_values, positions = pickle.loads(self.scripted)
        for entry in [*before, *entries]:
            registry.KINDS[entry.kind].own[entry.name] = entry
        _script_state.undo()
        _script_state = ScriptState(module_values, positions)

    def confine(self, covered: Collection[str], copies: Path) -> None:
        """Until the next call, allow only the sources with the digests `covered`, and the files under `copies`."""
        barred = {component for component, digest in self.digests.items() if digest not in covered}
        confinement.current = Confinement(barred, copies)
        _script_state.begin_trial(covered)


def packed(trial: Trial) -> bytes:
    """The trial with its validated values. Validating it again would need its files, and run validators twice."""
    try:
        return _Pickler.pickled(dict(trial))
    except Exception as error:
        raise SettingError("plugins", f"an option's value cannot be sent to the workers: {error}") from None


def unpacked(trial: bytes) -> Trial:
    return Trial.model_construct(**pickle.loads(trial))


def _packed_scripts(capture: Capture) -> bytes:
    """All go in one pickle, so that two components that share a global here share it there."""
    scripted = {entry: code.fingerprint for entry, code in capture.code.items() if code.fingerprint}
    module_values = {capture.code[entry].source.digest: each.module_values for entry, each in scripted.items()}
    positions = [position for each in scripted.values() for position in each.positions]
    # A worker cannot import the script, but it does have the plug-ins.
    scripts = {name for each in scripted.values() for name in each.scripts if not name.startswith(PLUGIN_PREFIX)}
    with pickling.by_value(scripts):
        try:
            return _Pickler.pickled((list(scripted), module_values, positions))
        except Exception as error:
            culprits = ", ".join(entry.name for entry in scripted if not _Pickler.can_pickle(entry))
            raise SettingError(
                "plugins",
                f"{culprits} cannot be sent to the workers: {error}. Make that value inside the component, "
                "or move the component to a file under `plugins`.",
            ) from None


def _reduced(choice: Choice) -> tuple[Any, ...]:
    """A choice travels without its component, its defaults and its texts, which the worker has already."""
    changed = {key: in_order(value) for key, value in choice.changed().items()}
    values = {**dict(choice.implied), **changed, **{key: choice.values[key] for key in choice.entry.nested}}
    pinned = None
    if choice.pinned:
        pinned = Pinned(tuple(Source(each.file, each.digest) for each in choice.pinned.sources), choice.pinned.files)
    return _rebuilt, (choice.entry.kind, choice.name, choice.entry.built_in, values, choice.implied, pinned)


def _rebuilt(
    kind: str, name: str, is_built_in: bool, values: dict[str, Any], implied: Any, pinned: Pinned | None
) -> Choice:
    registry.load_built_ins()
    entry = (registry.KINDS[kind].built_ins if is_built_in else registry.KINDS[kind].own)[name]
    whole = {key: values.get(key, option.default) for key, option in entry.schema.model_fields.items()}
    return Choice(entry, whole, implied, pinned)


class _Pickler(pickling.Pickler):
    dispatch_table = pickling.REDUCERS.new_child({Choice: _reduced})
