"""Sending planned trials, and the user's code that their ids cover, to processes that share no disk with this one."""

import importlib
import io
import pickle
import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from monna import plugins
from monna.capture import Capture
from monna.config import registry
from monna.config.choice import Choice, Pinned
from monna.config.registry import Entry
from monna.errors import SettingError
from monna.trial import Trial
from monna.usercode import confinement, siblings
from monna.usercode.confinement import Confinement
from monna.usercode.fingerprint import REDUCERS, Fingerprint
from monna.usercode.generators import Position
from monna.usercode.source import Sibling, Source
from monna.usercode.values import in_order


@dataclass
class _Script:
    """What a worker has of the script, beyond its components."""

    settable: dict[str, dict[tuple[str, str], Any]] = field(default_factory=dict)
    """By the digest of the component that reads it."""
    positions: list[Position] = field(default_factory=list)
    undo: ExitStack = field(default_factory=ExitStack)

    def begin_trial(self, covered: Collection[str]) -> None:
        """Nothing is left of what an earlier trial's components had set in modules, or drew from generators."""
        self.undo.close()
        for position in self.positions:
            position.restore()
        wanted = {key: value for digest in sorted(covered) for key, value in self.settable.get(digest, {}).items()}
        # Code comes last, since its fingerprint includes the values that it reads.
        for (place, name), value in sorted(wanted.items(), key=lambda item: callable(item[1])):
            owner = pkgutil.resolve_name(place)
            if name not in vars(owner):
                self.undo.callback(delattr, owner, name)
            elif Fingerprint(vars(owner)[name]).digest != Fingerprint(value).digest:
                self.undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                continue
            setattr(owner, name, value)


_script = _Script()


@dataclass(frozen=True)
class Parcel:
    """The user's code that the trials of one sweep run."""

    plugins: list[Source]
    modules: dict[str, Sibling]
    """Those that no plug-in imports, but a script does or an option names."""
    scripted: bytes
    """The components of a script or notebook, and what it may have set in modules, pickled."""
    digests: dict[tuple[str, str], str | None]
    """Of the source of each of the user's components, by kind and name. None if no trial uses it."""

    @classmethod
    def of(cls, capture: Capture, sources: Iterable[Source]) -> "Parcel":
        digests = {(each.kind, each.name): each.source.digest if each.source else None for each in _users_components()}
        digests |= {(entry.kind, entry.name): code.source.digest for entry, code in capture.code.items()}
        modules = {name: sibling for source in capture.sources for name, sibling in source.siblings.items()}
        return cls(list(sources), modules, _packed_scripts(capture), digests)

    def install(self) -> None:
        """Make this process a worker, whose components are those of the process that made the parcel."""
        confinement.current = Confinement()
        plugins.install(self.plugins, self.modules)
        # Unpickling imports modules, whose decorators may register components that the script had replaced since.
        before = _users_components()
        entries, _script.settable, _script.positions = pickle.loads(self.scripted)
        for entry in [*before, *entries]:
            registry.KINDS[entry.kind].own[entry.name] = entry

    def confine(self, covered: Collection[str], copies: Path) -> None:
        """Until the next call, allow only the sources with the digests `covered`, and the files under `copies`."""
        barred = {component for component, digest in self.digests.items() if digest not in covered}
        confinement.current = Confinement(barred, copies)
        _script.begin_trial(covered)


def packed(trial: Trial) -> bytes:
    """As it is. Validating it again would need its files, and would run the user's validators twice."""
    try:
        return _pickled(dict(trial))
    except Exception as error:
        raise SettingError("plugins", f"an option's value cannot be sent to the workers: {error}") from None


def unpacked(trial: bytes) -> Trial:
    return Trial.model_construct(**pickle.loads(trial))


def _users_components() -> list[Entry]:
    return [entry for entry in registry.catalogue() if not entry.built_in]


def _packed_scripts(capture: Capture) -> bytes:
    """In one pickle, so that two components that share a global here share it there."""
    scripted = {entry: code.fingerprint for entry, code in capture.code.items() if code.fingerprint}
    settable = {capture.code[entry].source.digest: each.settable for entry, each in scripted.items()}
    positions = [position for each in scripted.values() for position in each.positions]
    with _by_value({name for each in scripted.values() for name in each.scripts}):
        try:
            return _pickled((list(scripted), settable, positions))
        except Exception as error:
            culprits = ", ".join(entry.name for entry in scripted if not _can_be_pickled(entry))
            raise SettingError(
                "plugins",
                f"{culprits} cannot be sent to the workers: {error}. Make that value inside the component, "
                "or move the component to a file under `plugins`.",
            ) from None


def _can_be_pickled(entry: Entry) -> bool:
    try:
        _pickled(entry)
    except Exception:
        return False
    return True


@contextmanager
def _by_value(scripts: Collection[str]) -> Iterator[None]:
    """cloudpickle would send just the names of what these modules hold. A worker does have the plug-ins."""
    modules = [sys.modules.get(name) for name in scripts if not name.startswith(siblings.PLUGIN_PREFIX)]
    modules = [each for each in modules if each and each.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _reduced(choice: Choice) -> tuple[Any, ...]:
    """The worker has the component, its defaults and its text already."""
    changed = {key: in_order(value) for key, value in choice.changed().items()}
    values = {**dict(choice.implied), **changed, **{key: choice.values[key] for key in choice.entry.nested}}
    pinned = None
    if choice.pinned:
        pinned = Pinned(tuple(Source(each.file, each.digest) for each in choice.pinned.sources), choice.pinned.files)
    return _rebuilt, (choice.entry.kind, choice.name, values, choice.implied, pinned)


def _rebuilt(kind: str, name: str, values: dict[str, Any], implied: Any, pinned: Pinned | None) -> Choice:
    entry = registry.KINDS[kind].entries[name]
    whole = {key: values.get(key, option.default) for key, option in entry.schema.model_fields.items()}
    return Choice(entry, whole, implied, pinned)


class _Pickler(cloudpickle.Pickler):
    dispatch_table = REDUCERS.new_child({Choice: _reduced})

    def reducer_override(self, value: Any) -> Any:
        # cloudpickle fails on modules of a class of their own, and adds `torch.ops` wherever it sees `monna.ops`.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)
        return super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()
