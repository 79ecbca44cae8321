"""A trial: validated settings, the id that they give it, and what can be known of it before it trains."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monna.capture import Capture
from monna.channel.privacy import Privacy
from monna.config import identity
from monna.config.choice import Choice, with_each_choice
from monna.config.settings import CHAINS, Settings
from monna.data import loading
from monna.data.data import Data
from monna.data.facts import DataFacts
from monna.planning import consistency, fit, resolving
from monna.planning.footprint import Footprint
from monna.training import building
from monna.usercode.source import SCRIPT, Source


class Trial(Settings):
    """One simulation, as its settings describe it. It cannot be changed, and `Simulation` runs it.

    Args:
        **settings: The keys of `trial:` in a sweep file. Relative paths start at the working directory.

    Raises:
        SettingError: A setting is unknown or has a bad value, or two do not go together.
        BoundError: The rule or the protocol cannot serve this n and f. It is a kind of `SettingError`.

    Example:
        ```python
        import monna

        trial = monna.Trial(n=16, f=3, attack="alie", aggregator={"name": "multi_krum", "m": 5})
        print(trial.id, trial.honest, trial.aggregator.options["m"])
        stronger = monna.Trial(**trial.settings() | {"f": 4})
        ```
    """

    def __init__(self, _origin: Path | Capture | None = None, /, **settings: Any) -> None:
        if not isinstance(_origin, Path | Capture | None):
            raise TypeError("Trial takes its settings as keywords: Trial(**settings).")
        super().__init__(**resolving.resolved(settings, _origin))
        consistency.check(self)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], folder: str | Path | Capture | None = None) -> "Trial":
        """The same as `Trial(**settings)`, but relative paths start at `folder`."""
        # A sweep passes its capture, which knows the folder.
        origin = folder if isinstance(folder, Capture) else Path(folder or ".").absolute()
        return cls(origin, **{str(key): value for key, value in settings.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return Trial.from_settings, (self.settings(),)

    # What it is.

    @property
    def id(self) -> str:
        """A hash of all that decides the result: the settings, and the code and files of yours that the trial reads.

        A default counts as if it were spelt out. `rounds` stays out, since a longer run continues a shorter one.
        """
        return identity.id_of(self)

    def settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults, as plain values from which `Trial` builds the same trial."""
        defaults = resolving.defaults_for(self)
        changed = {key: value for key, value in self if value != defaults[key]}
        if self.f:
            changed["attack"] = self.attack  # it has to be named, even if it is `none`
        return {key: with_each_choice(value, Choice.plain) for key, value in changed.items()}

    def flat(self) -> dict[str, Any]:
        """Every setting that the protocol reads, as scalars: a component as its name, and its options as `attack.z`."""
        return self.flattened(dict(self))

    def flattened(self, values: Mapping[str, Any]) -> dict[str, Any]:
        # What `flat` makes of these values of its settings.
        flat: dict[str, Any] = {}
        ignored = resolving.ignored_by(self.protocol)
        for key, value in values.items():
            if key in ignored:
                continue
            if isinstance(value, Choice):
                flat |= value.as_in(self).flat(key)
            elif key in CHAINS:
                for place, stage in enumerate(value):
                    flat |= stage.flat(key if len(value) == 1 else f"{key}.{place}")
                flat[key] = "+".join(stage.name for stage in value) or "none"
            else:
                flat[key] = "none" if key in resolving.OPTIONAL else value
        return flat

    # The user's code that counts in its id.

    def sources(self) -> set[Source]:
        return {source for choice in self.components() for source in choice.sources()}

    def plugin_files(self) -> list[Path]:
        """The plug-in files whose code counts in its id."""
        return sorted({source.file for source in self.sources() if source.text})

    @property
    def is_scripted(self) -> bool:
        # Whether it uses a component of a script or notebook, which no other program knows.
        return any(source.file == SCRIPT for source in self.sources())

    # What depends on its data.

    @property
    def data_key(self) -> str:
        # Equal for trials that use the same arrays.
        return loading.data_key(self.dataset, self)

    def load_data(self, data_dir: str | Path | None = None) -> Data:
        """Its data set, downloaded if need be to `data_dir`: by default `$MONNA_DATA`, or else `~/.cache/monna`."""
        return loading.load(self.dataset, data_dir, self)

    def check(self, data_dir: str | Path | None = None) -> None:
        """Make the checks that need the data or the model, as `monna plan` does. It downloads texts, but no images."""
        facts = loading.facts(self.dataset, data_dir, self)
        self.check_against(facts)
        fit.check_shards(self, facts, data_dir)

    def notes(self, data_dir: str | Path | None = None) -> list[str]:
        """What a user should know before it runs, in sentences, such as why no ε will be reported."""
        facts = loading.facts(self.dataset, data_dir, self)
        notes = []
        if reason := self.resolved_privacy(facts).void:
            notes.append(f"No ε is reported: {reason}.")
        return notes + self.caveats() + fit.notes(self, facts, data_dir)

    def caveats(self) -> list[str]:
        # The notes that need no data, and that a report repeats.
        of_availability = self.availability().caveats(self) if self.availability else []
        attacked = self.under_each_attack()
        of_attacks = [said for each in attacked if (ask := each.attack.spec.caveats) for said in ask(each)]
        return [*self.protocol().caveats(self), *of_availability, *of_attacks]

    def footprint(self, data_dir: str | Path | None = None) -> Footprint:
        """Estimates of its `checkpoint_bytes` and its `memory_bytes`."""
        return Footprint.of(self, loading.facts(self.dataset, data_dir, self))

    def check_against(self, facts: DataFacts) -> None:
        fit.check(self, facts)
        self.resolved_privacy(facts)

    def resolved_privacy(self, facts: DataFacts) -> Privacy:
        if not self.privacy:
            return Privacy()
        model = building.outline(self.model, facts)
        return self.privacy().resolve(self, self.protocol(), has_statistics=model.changes_running_stats)
