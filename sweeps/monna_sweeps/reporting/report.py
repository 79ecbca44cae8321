"""`monna report`: gather the tables and figures, and write their files."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.reporting import folder, page
from monna_sweeps.reporting.analysis.backdoors import net_formula
from monna_sweeps.reporting.analysis.comparison import Comparison, Histories, compare
from monna_sweeps.reporting.analysis.coverage import lack_of_suite, widenings
from monna_sweeps.reporting.analysis.merging import merged
from monna_sweeps.reporting.figures import curves, sections
from monna_sweeps.reporting.tables import formats, latex, searches, tabulation
from monna_sweeps.reporting.tables.table import Table
from monna_sweeps.search.bisection import ASSUMPTION
from monna_sweeps.search.standing import Standing, read_standing
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.axes import tunable
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, read_histories

_RUN = "report"
_FORMATS = {"csv": formats.as_csv, "md": formats.as_markdown, "tex": latex.as_latex}


@dataclass(frozen=True)
class Report:
    page: Path
    summary: str
    """The table of scores, for a terminal."""
    warnings: list[str]


def write(
    sweep: Sweep, location: Location, out: Path, tune: Sequence[str] | None = None, further: Iterable[Sweep] = ()
) -> Report:
    """Write the report into `out`, and then into the first sweep's experiment.

    Loading a sweep replaces the plug-ins, so `further` should load each only when it is asked for.
    """
    standings = [_standing(each, location, tune) for each in itertools.chain([sweep], further)]
    whole = merged(standings)
    sweep, outcomes = whole.sweep, whole.outcomes
    comparison = compare(sweep, outcomes, tune)
    experiments = [Experiment.require(location, standing.sweep.name) for standing in standings]
    homes = {
        outcome.record.run_id: experiment
        for standing, experiment in zip(standings, experiments, strict=True)
        for outcome in standing.outcomes
        if outcome.record
    }

    def artifact(outcome: Outcome, name: str) -> Any:
        return outcome.record and homes[outcome.record.run_id].artifact(outcome.record, name)

    def read_curves() -> tuple[Histories, list[curves.Curves]]:
        histories: Histories = {}
        for standing, experiment in zip(standings, experiments, strict=True):
            own = [each for each in comparison.shown if each.record and homes[each.record.run_id] is experiment]
            histories |= read_histories(standing.sweep, location, own)
        return histories, curves.curves(comparison, histories)

    gallery, recall = sections.Gallery(), tabulation.recall(comparison)
    sections.plan_final_scores(gallery, comparison, recall, artifact)
    histories, kinds = gallery.draw_during(read_curves)
    sections.plan_rounds(gallery, comparison, kinds, recall, artifact)
    widened = [sentence for standing in standings for sentence in widenings(standing)]
    tables, summary = gallery.draw_during(lambda: _tabulated(whole, comparison, histories, recall, widened))
    warnings = comparison.warnings + lack_of_suite(sweep) + gallery.warnings + _unwritten_letters(tables, gallery)

    texts = {f"tables/{table.name}.{suffix}": form(table) for table in tables for suffix, form in _FORMATS.items()}
    texts["tables/curves.csv"] = formats.spreadsheet(curves.points(comparison, kinds))
    texts[folder.PAGE] = page.render(sweep, outcomes, tables, gallery, warnings, comparison, whole.breakdowns, widened)
    files = {name: text.encode() for name, text in texts.items()}
    for pictures in gallery.sections.values():
        for picture in pictures:
            files |= {f"figures/{picture.name}.png": picture.png, f"figures/{picture.name}.pdf": picture.pdf}

    warnings += folder.replace_report(files, out)
    # Not `out` itself, which may hold files of the user's.
    with TemporaryDirectory() as copy:
        try:
            folder.save(files, Path(copy))
            experiments[0].log_files(f"{_RUN} of {sweep.name}" if standings[1:] else _RUN, Path(copy))
        except (OSError, ServiceError) as error:
            warnings.append(f"The report is written, but not logged to MLflow. {error}")
    return Report(out / folder.PAGE, summary, warnings)


def _tabulated(
    whole: Standing, comparison: Comparison, histories: Histories, recall: Table | None, widened: list[str]
) -> tuple[list[Table], str]:
    """All tables, and the chief ones as text for a terminal."""
    accuracy = tabulation.accuracy(comparison)
    backdoor, breakdown = tabulation.backdoor(comparison, histories), searches.breakdown(comparison, whole.breakdowns)
    others = [
        backdoor,
        breakdown,
        tabulation.differences(comparison),
        searches.selection(comparison, widened),
        tabulation.further_scores(comparison),
        tabulation.own_metrics(comparison),
        tabulation.graphs(whole.sweep),
        tabulation.weight(comparison, histories),
        tabulation.trust(comparison),
        recall,
        tabulation.costs(comparison),
        tabulation.gaps(whole.sweep, whole.outcomes),
    ]
    summary = formats.as_text(accuracy)
    if len(comparison.attacks) > 1:
        summary += f"{comparison.worst_case_meaning}\n"
    if backdoor:
        summary += f"Under a backdoor the worst case is {net_formula(comparison.measure)}.\n"
        summary += f"\n{formats.as_text(backdoor)}"
    if breakdown:
        summary += f"\n{formats.as_text(breakdown)}{ASSUMPTION}\n"
    return [accuracy, *filter(None, others)], summary


def _standing(sweep: Sweep, location: Location, tune: Sequence[str] | None) -> Standing:
    if not sweep.trials:
        raise InputError(f"{sweep.file}: every cell is skipped, so there is nothing to report. `monna plan` says why.")
    # What a search ruled out for one choice may matter to another.
    is_as_searched = tune is None or tunable(sweep, [axis for axis in tune if axis in sweep.axes]) == tunable(
        sweep, None
    )
    return read_standing(sweep if is_as_searched else replace(sweep, search=None), location)


def _unwritten_letters(tables: list[Table], gallery: sections.Gallery) -> list[str]:
    """One message for all the letters of labels that a figure or a LaTeX table cannot show."""
    boxed = {letter for each in gallery.sections.values() for picture in each for letter in picture.lacking}
    coded = {letter for table in tables for letter in latex.lacking(table)}
    sentences = []
    if boxed:
        sentences.append(
            f"No font on this machine has the letters {''.join(sorted(boxed))}, so the figures show boxes for them. "
            "Install one that does, such as a Noto font, and report again."
        )
    if coded:
        sentences.append(
            f"pdfLaTeX lacks the letters {''.join(sorted(coded))}, so the .tex files give their code points."
        )
    return [" ".join(sentences)] if sentences else []
