"""What MLflow's list must say of each run, to say what `monna results` says."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from monna_sweeps.errors import gist
from monna_sweeps.spec import PlannedTrial
from monna_sweeps.spec.measure import mean_of
from monna_sweeps.store import view
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import CODE_ID, ICONS, SCRIPTED, TRIAL_ID, Record
from monna_sweeps.store.run import Run
from monna_sweeps.store.signature import Signature

_LONGEST_NAME = 250
_SUPERSEDED = re.compile(r"\(superseded (\d+)\) ")


def labels(planned: PlannedTrial) -> dict[str, str]:
    tags = {view.NAME: planned.name[:_LONGEST_NAME], view.GROUP: planned.group, view.CURRENT: "true"}
    if planned.method:
        tags[view.METHOD] = planned.method
    if planned.code_id:
        tags[CODE_ID] = planned.code_id
    if planned.is_scripted:
        tags[SCRIPTED] = "true"
    return tags


@dataclass(frozen=True)
class Entry:
    stored: Record
    tags: dict[str, str]
    icon: str

    @property
    def is_written(self) -> bool:
        return self.icon == self.stored.icon and not self.stored.lacks(self.tags)


class Listing:
    """`shown` are the trials of `monna results`, and `known` those with the ones that a search has ruled out."""

    def __init__(self, ledger: Ledger, shown: list[PlannedTrial], known: list[PlannedTrial]) -> None:
        self._views = view.saved_views({planned.measure.name for planned in known})
        outcomes = {planned.id: ledger.outcome(planned) for planned in [*known, *shown]}
        of_groups = dict(_group_tags([outcomes[planned.id] for planned in shown]))
        self._used: dict[str, Entry] = {}
        for trial_id, outcome in outcomes.items():
            if outcome.record:
                stored = ledger.runs[outcome.record.run_id]
                tags = _blank(stored) | _trial_tags(outcome) | of_groups.get(trial_id, {view.CURRENT: "false"})
                self._used[stored.run_id] = Entry(stored, tags, ICONS[outcome.status])
        self._superseded = _superseded([stored for stored in ledger.runs.values() if stored.run_id not in self._used])

    def is_written_in(self, experiment: Experiment) -> bool:
        entries = [*self._used.values(), *self._superseded]
        return experiment.has_tags(self._views) and all(entry.is_written for entry in entries)

    def write(self, experiment: Experiment, signature: Signature | None = None) -> None:
        """Only the holder of the lease may call this, while none of its trials runs."""
        experiment.tag(self._views)
        for entry in [*self._superseded, *self._used.values()]:
            signed = signature.added_to(entry.stored) if signature and entry.stored.run_id in self._used else {}
            run = Run(experiment.connection, entry.stored)
            run.tag(entry.tags | signed)
            run.show_icon(entry.icon)


def _blank(stored: Record) -> dict[str, str]:
    """MLflow takes a request for each tag that it deletes, so those that no longer hold are emptied."""
    return dict.fromkeys([*filter(view.is_score, stored.tags), view.GROUP_MEAN, view.STANDS_FOR_GROUP], "")


def _trial_tags(outcome: Outcome) -> dict[str, str]:
    planned = outcome.planned
    return {
        view.METHOD: "",
        **labels(planned),
        **view.score_tags(outcome.metrics),
        TRIAL_ID: planned.id,
        view.STATUS: outcome.status,
        view.ROUND: str(outcome.round),
        view.ERROR: gist(outcome.error),
        "rounds": str(planned.rounds),
    }


def _group_tags(outcomes: list[Outcome]) -> Iterator[tuple[str, dict[str, str]]]:
    """For each trial's id."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.planned.group].append(outcome)
    for seeds in groups.values():
        mean = {view.GROUP_MEAN: _mean(seeds)}
        # The group's row has the icon of the run that stands for it, so that is a finished one only if all are.
        stored = sorted((seed for seed in seeds if seed.record), key=lambda seed: seed.status == "finished")
        for place, outcome in enumerate(stored):
            yield outcome.planned.id, mean if place else mean | {view.STANDS_FOR_GROUP: "true"}


def _mean(seeds: list[Outcome]) -> str:
    """Of the final test score. As in a report, the score of a seed that diverged is never averaged."""
    final = seeds[0].planned.measure.final
    done = [seed for seed in seeds if seed.is_done and not seed.is_past_rounds]
    scores = [seed.metrics[final] for seed in done if seed.status == "finished" and final in seed.metrics]
    if diverged := sum(seed.status == "diverged" for seed in done):
        others = f", else {view.as_text(mean_of(scores))}" if scores else ""
        return f"diverged ({diverged} of {len(seeds)} seeds{others})"
    if not scores:
        return "no seed has finished"
    return f"{view.as_text(mean_of(scores))} over {len(scores)} of {len(seeds)} seeds"


def _superseded(records: list[Record]) -> list[Entry]:
    """Those that leave the list together get one number, which keeps their groups apart from all others."""
    marks = {stored.run_id: _SUPERSEDED.match(stored.tags.get(view.GROUP, "")) for stored in records}
    number = 1 + max((int(mark[1]) for mark in marks.values() if mark), default=0)
    entries = []
    for stored in records:
        tags = _blank(stored) | {view.CURRENT: "false", view.STATUS: "superseded", view.ROUND: str(stored.round)}
        if stored.state == "FINISHED":
            tags |= view.score_tags({metric: point.value for metric, point in stored.latest.items()})
        if not marks[stored.run_id]:
            for key in {view.NAME, view.GROUP} | ({view.METHOD} & stored.tags.keys()):
                tags[key] = f"(superseded {number}) {stored.tags.get(key, '')}"[:_LONGEST_NAME]
        entries.append(Entry(stored, tags, stored.icon))
    return entries
