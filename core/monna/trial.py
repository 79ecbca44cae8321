"""A trial's validated settings, and its identity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import pydantic

from monna import fit
from monna.attackers.attackers import Attack, DataAttack
from monna.capture import Capture
from monna.channel.privacy import Privacy
from monna.config import defaults, registry
from monna.config.bases import check_base, check_methods
from monna.config.bounds import check_defence
from monna.config.choice import Choice, choose
from monna.config.identity import hashed, identity_of, of_code, of_text
from monna.config.options import Count, Index, canonical, explained, tidied
from monna.config.registry import Default, Source
from monna.config.settings import Settings
from monna.config.specs import DatasetSpec
from monna.config.suites import suite_named
from monna.config.usage import SCRIPT
from monna.data import loading
from monna.data.data import Data
from monna.data.facts import DataFacts
from monna.defence.inbox import Rule
from monna.errors import BoundError, SettingError
from monna.graph.graph import Graph
from monna.protocol_base import Protocol
from monna.training import building
from monna.training.gradients import VMAP_EXAMPLES
from monna.training.tasks import Task

_COMPONENTS = {
    "protocol": Default(registry.protocol, "monna"),
    "topology": Default(registry.topology, ""),
    "dataset": Default(registry.dataset, "digits"),
    "model": Default(registry.model, "mlp"),
    "task": Default(registry.task, "classification"),
    "partition": Default(registry.partition, "iid"),
    "attack": Default(registry.attack, "none"),
    "aggregator": Default(registry.aggregator, "mean"),
    "lr_schedule": Default(registry.lr_schedule, "constant"),
}
_CHAINS = {
    "augmentation": Default(registry.augmentation, ""),
    "pre_aggregators": Default(registry.pre_aggregator, ""),
    "uplink": Default(registry.codec, ""),
    "downlink": Default(registry.codec, ""),
}
_PRIVACY = Default(registry.privacy, "gaussian")
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Footprint:
    """Estimates: one checkpoint, and the data and working memory beyond the libraries."""

    checkpoint_bytes: int
    memory_bytes: int


_FIELD_DEFAULTS = {key: field.default for key, field in Settings.model_fields.items()}


class _Counts(pydantic.BaseModel):
    honest: Count
    f: Index


class Trial(Settings):
    """The settings of one simulation: the keys of `trial:` in a sweep file.

    Raises `SettingError` for a bad one, and its subclass `BoundError` for an (n, f) that cannot be served.
    """

    def __init__(self, _home: Path | Capture | None = None, /, **settings: Any) -> None:
        if not isinstance(_home, Path | Capture | None):
            raise TypeError("Trial takes its settings as keywords: Trial(**settings).")
        folder = _home.folder if isinstance(_home, Capture) else _home
        tidy = tidied(Settings, _with_n(settings), "")
        given = {key: value for key, value in tidy.items() if not _is_unset(key, value)}
        if suite := suite_named(given.get("attack")):
            raise SettingError("attack", f"{suite} is several trials. Take one attack of monna.SUITES[{suite!r}].")
        protocol = choose(_COMPONENTS["protocol"], given.get("protocol"), "protocol", folder)
        for key in given.keys() & _ignored(protocol):
            if (value := given.pop(key)) is not None:
                remedy = f"If other methods need it, write `{key}: null` in this one."
                raise SettingError(key, f"the protocol {protocol.name} would ignore it (set to {value!r}). {remedy}")
        values: dict[str, Any] = {"f_declared": given.get("f", 0)} | given | {"protocol": protocol}
        dataset = values["dataset"] = choose(_default("dataset", protocol), given.get("dataset"), "dataset", folder)
        for key in _components(protocol):
            values[key] = choose(_default(key, protocol, dataset), values.get(key), key, folder)
        for key in _CHAINS.keys() & given.keys():
            stages = given[key] if isinstance(given[key], list | tuple) else [given[key]]
            values[key] = tuple(choose(_CHAINS[key], stage, key, folder) for stage in stages)
        if "privacy" in given:
            values["privacy"] = choose(_PRIVACY, given["privacy"], "privacy", folder)
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise explained(error, Settings, "") from None
        if self.f and "attack" not in given:
            raise SettingError("attack", f"f is {self.f}, so name an attack; 'none' keeps the f nodes silent.")
        if isinstance(_home, Capture):
            self.__dict__.update({key: _home.pinned(value) for key, value in self})
        if not self.f:
            self.__dict__["attack"] = choose(_COMPONENTS["attack"], None, "attack")
        self._check_together()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], folder: Path | Capture | None = None) -> "Trial":
        """As `Trial(**settings)`, with relative paths starting at `folder`. A sweep passes its capture instead."""
        if folder and not isinstance(folder, Capture):
            folder = Path(folder).absolute()
        return cls(folder or None, **{str(key): value for key, value in settings.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return Trial.from_settings, (self.settings(),)

    @property
    def id(self) -> str:
        """A hash of all that decides the result. A longer run continues a shorter one, so `rounds` stays out."""
        return _id(self, of_text)

    def settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults, as plain values that rebuild the trial."""
        named = {"attack": self.attack} if self.f else {}
        return {key: _described(value, Choice.plain) for key, value in (self._changed() | named).items()}

    def flat(self) -> dict[str, Any]:
        """Every setting that the protocol reads, as scalars: a component as its name, its options as `attack.z`."""
        flat: dict[str, Any] = {}
        ignored = _ignored(self.protocol)
        for key, value in self:
            if key in ignored:
                continue
            if isinstance(value, Choice):
                flat |= self._as_it_runs(value).flat(key)
            elif key in _CHAINS:
                for place, stage in enumerate(value):
                    flat |= stage.flat(key if len(value) == 1 else f"{key}.{place}")
                flat[key] = "+".join(stage.name for stage in value) or "none"
            else:
                flat[key] = "none" if key == "privacy" else value
        return flat

    def plugin_files(self) -> list[Path]:
        return sorted({source.file for source in self.sources() if source.text})

    def sources(self) -> set[Source]:
        """The user's code that counts in its id."""
        return {source for choice in self.components() for source in choice.sources()}

    @property
    def is_scripted(self) -> bool:
        """Whether it uses a component of a script or notebook, which no other program knows."""
        return any(source.file == SCRIPT for source in self.sources())

    @property
    def data_key(self) -> str:
        """Equal for trials that use the same arrays."""
        return loading.data_key(self.dataset, self)

    def load_data(self, data_dir: str | Path | None = None) -> Data:
        """Downloads if it must. The default folder is $MONNA_DATA, or else ~/.cache/monna."""
        return loading.load(self.dataset, data_dir, self)

    def check(self, data_dir: str | Path | None = None) -> None:
        """The checks that need the data's size or the model's. Downloads no built-in data set."""
        self.check_against(facts := loading.facts(self.dataset, data_dir, self))
        fit.check_shards(self, facts, data_dir)

    def notes(self, data_dir: str | Path | None = None) -> list[str]:
        """What a user should know before it runs."""
        facts = loading.facts(self.dataset, data_dir, self)
        void = getattr(self.resolved_privacy(facts), "void", "")
        of_data = fit.notes(self, facts, data_dir)
        return [f"No ε is reported: {void}."] * bool(void) + self.protocol().caveats(self) + of_data

    def footprint(self, data_dir: str | Path | None = None) -> Footprint:
        facts = loading.facts(self.dataset, data_dir, self)
        d, running_stats, activations, _ = building.sizes(self.model, facts)
        stored, working = self.protocol().rows(self)
        stored += self.senders * sum(stage().remembers() for stage in self.uplink)
        state = stored * (d + running_stats)
        data = (facts.train_size + facts.test_size) * building.example(facts)[0].numel()
        # As on a GPU, where many nodes' batches pass at once.
        batch = self.protocol().largest_batch(self)
        passing = activations * max(batch, min(self.senders * batch, VMAP_EXAMPLES))
        # A checkpoint is a second copy of the state.
        changing = _FLOAT_BYTES * (2 * state + working * d + passing + data)
        # The module is copied as it is built.
        return Footprint(_FLOAT_BYTES * state, changing + 2 * building.constant_bytes(self.model, facts))

    def _as_it_runs(self, choice: Choice) -> Choice:
        """With the values that options such as `auto` come to in this trial."""
        if equivalent := choice.spec.equivalent:
            return replace(choice, values={**choice.values, **equivalent(self, **choice.options)})
        return choice

    def _changed(self) -> dict[str, Any]:
        present = _FIELD_DEFAULTS | {"f_declared": self.f}
        for key in _components(self.protocol):
            present[key] = choose(_default(key, self.protocol, self.dataset), None, key)
        return {key: value for key, value in self if value != present[key]}

    def _check_together(self) -> None:
        protocol = self.protocol()
        self._check_classes()
        for direction in ("uplink", "downlink"):
            _check_chain(direction, getattr(self, direction), self.protocol)
        if self.f >= self.n:
            raise BoundError("f", f"f = {self.f} leaves none of the n = {self.n} nodes honest.")
        protocol.check(self)
        for choice in self.components():
            if choice.spec.needs:
                choice.spec.needs(self)
        if graph := protocol.graph(self):
            _check_each_node(graph, self)
        else:
            check_defence(self.pre_aggregators, self.aggregator, *protocol.inbox(self))
        if check := self.dataset.spec.check:
            check(**self.dataset.options)
        if self.dataset.spec.facts:
            fit.check_labels(self, loading.facts(self.dataset, None, self))
        if self.privacy:
            self.privacy().resolve(self, protocol, has_statistics=False)

    def _check_classes(self) -> None:
        check_methods("task", self.task, Task)
        fit.check_direction(self.task)
        if self.attack.entry.is_a(DataAttack):
            check_methods("attack", self.attack, DataAttack, ("poison", "apply"))
        elif isinstance(self.attack.entry.target, type):
            check_methods("attack", self.attack, Attack, ("apply",))
        for key, step in [
            ("aggregator", self.aggregator),
            *(("pre_aggregators", each) for each in self.pre_aggregators),
        ]:
            if isinstance(step.entry.target, type):
                check_methods(key, step, Rule, ("apply",))

    def check_against(self, facts: DataFacts) -> None:
        fit.check(self, facts)
        self.resolved_privacy(facts)

    def resolved_privacy(self, facts: DataFacts) -> Privacy:
        if not self.privacy:
            return Privacy()
        model = building.outline(self.model, facts)
        return self.privacy().resolve(self, self.protocol(), has_statistics=model.changes_running_stats)


def code_id(trial: Trial) -> str:
    """As its id, but blind to the comments and layout of plug-ins."""
    return _id(trial, of_code)


def _id(trial: Trial, digest: Callable[[Source], str]) -> str:
    def identify(choice: Choice) -> dict[str, Any]:
        return identity_of(trial._as_it_runs(choice), digest)

    frozen = defaults.of_trial(trial.protocol.entry, trial.dataset.entry) | {"f_declared": trial.f}
    settings = {key: _described(value, identify) for key, value in trial if key != "rounds"}
    identity = {key: value for key, value in settings.items() if value != frozen[key]}
    if trial.privacy and trial.privacy.options.get("epsilon"):
        identity["rounds"] = trial.rounds  # the budget is spread over them
    return hashed(identity)


def _base(protocol: Choice) -> type[Protocol]:
    check_base("protocol", protocol, Protocol)
    return cast(type[Protocol], protocol.entry.target)


def _ignored(protocol: Choice) -> set[str]:
    base = _base(protocol)
    return {*base.ignores, *["topology"] * ("topology" not in base.defaults)}


def _components(protocol: Choice) -> list[str]:
    return [key for key in _COMPONENTS if key != "topology" or key in _base(protocol).defaults]


def _with_n(settings: dict[str, Any]) -> dict[str, Any]:
    """`honest` is another way to give n, which keeps a graph the same while f grows."""
    others = {key: value for key, value in settings.items() if key != "honest"}
    if (honest := settings.get("honest")) is None:
        return others
    if "n" in settings:
        raise SettingError("honest", "give either n or honest, which is n - f.")
    try:
        counts = _Counts(**tidied(_Counts, {"honest": honest, "f": settings.get("f", 0)}, ""))
    except pydantic.ValidationError as error:
        raise explained(error, _Counts, "") from None
    return others | {"n": counts.honest + counts.f}


def _check_each_node(graph: Graph, settings: Settings) -> None:
    held = 1 + graph.honest_degrees + graph.byzantine_degrees * bool(settings.attackers)
    for k in sorted(set(held.tolist())):
        try:
            check_defence(settings.pre_aggregators, settings.aggregator, k, settings.f_declared)
        except BoundError as error:
            is_overcautious = settings.f_declared > graph.byzantine_degrees.max()
            hint = " `f_declared` is how many of its neighbours each node assumes bad." * bool(is_overcautious)
            raise BoundError(error.key, f"at {graph.named((held == k).nonzero()[0])}, {error.problem}{hint}") from None


def _default(key: str, protocol: Choice, dataset: Choice[DatasetSpec] | None = None) -> Default:
    name = _base(protocol).defaults.get(key) or (dataset.spec.defaults.get(key) if dataset else None)
    return Default(_COMPONENTS[key].kind, name) if name else _COMPONENTS[key]


def _is_unset(key: str, value: Any) -> bool:
    """Null is the default of the settings that may be left out; so are `none` and [] for the channel and its like."""
    if key in _CHAINS or key == "privacy":
        return value in (None, [], ()) or (isinstance(value, str) and canonical(value) == "none")
    return value is None and key in ("f_declared", "clip_norm", "attack", "topology")


def _described(value: Any, describe: Any) -> Any:
    if isinstance(value, tuple):
        return [describe(stage) for stage in value]
    return describe(value) if isinstance(value, Choice) else value


def _check_chain(direction: str, stages: tuple[Choice, ...], protocol: Choice) -> None:
    for place, stage in enumerate(stages):
        codec = stage()
        if place < len(stages) - 1 and not codec.passes_on(1):
            raise SettingError(direction, f"{stage.name} sends every value itself, so it must be the last stage.")
        if codec.needs_reference and direction not in _base(protocol).references:
            problem = f"{stage.name} has no reference to decode against: on the {direction} of {protocol.name}"
            raise SettingError(direction, f"{problem} the receiver holds no model like the one sent.")
        if codec.needs_reference and place:
            raise SettingError(direction, f"{stage.name} has no reference to decode against after another stage.")
