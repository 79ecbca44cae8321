"""`monna report`: gather the tables and figures, and write their files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.reporting import page
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.analysis.coverage import lack_of_suite
from monna_sweeps.reporting.figures import curves, sections
from monna_sweeps.reporting.tables import formats, latex, tabulation
from monna_sweeps.spec import Sweep
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import read_histories, read_outcomes

_PAGE = "report.html"
_RUN = "report"
_FORMATS = {"csv": formats.as_csv, "md": formats.as_markdown, "tex": latex.as_latex}


@dataclass(frozen=True)
class Report:
    page: Path
    summary: str
    """The table of scores, for a terminal."""
    warnings: list[str]


def write(sweep: Sweep, location: Location, out: Path, tune: Sequence[str] | None = None) -> Report:
    """Write the report into `out`, and then into the sweep's experiment."""
    if not sweep.trials:
        raise InputError(f"{sweep.file}: every cell is skipped, so there is nothing to report. `monna plan` says why.")
    outcomes = read_outcomes(sweep, location)
    comparison = compare(sweep, outcomes, tune)
    experiment = Experiment.require(location, sweep.name)
    histories = read_histories(sweep, location, comparison.shown)

    accuracy, recall = tabulation.accuracy(comparison), tabulation.recall(comparison)
    backdoor = tabulation.backdoor(comparison, histories)
    others = [
        backdoor,
        tabulation.differences(comparison),
        tabulation.selection(comparison),
        tabulation.further_scores(comparison),
        tabulation.graphs(sweep),
        tabulation.weight(comparison, histories),
        tabulation.trust(comparison),
        recall,
        tabulation.costs(comparison),
        tabulation.gaps(sweep, outcomes),
    ]
    tables = [accuracy, *filter(None, others)]
    kinds = curves.curves(comparison, histories)
    gallery = sections.gallery(comparison, kinds, recall, lambda each, name: experiment.artifact(each.record, name))
    warnings = comparison.warnings + lack_of_suite(sweep) + gallery.warnings

    texts = {f"tables/{table.name}.{suffix}": form(table) for table in tables for suffix, form in _FORMATS.items()}
    texts["tables/curves.csv"] = formats.spreadsheet(curves.points(comparison, kinds))
    texts[_PAGE] = page.render(sweep, outcomes, tables, gallery, warnings)
    files = {name: text.encode() for name, text in texts.items()}
    for pictures in gallery.sections.values():
        for picture in pictures:
            files |= {f"figures/{picture.name}.png": picture.png, f"figures/{picture.name}.pdf": picture.pdf}

    _save(files, out)
    # Not `out` itself, which may hold files of the user's.
    with TemporaryDirectory() as folder:
        _save(files, Path(folder))
        try:
            experiment.log_files(_RUN, Path(folder))
        except ServiceError as error:
            warnings.append(f"The report is written, but not logged to MLflow. {error}")
    summary = formats.as_text(accuracy) + f"{comparison.worst_case_meaning}\n" * (len(comparison.attacks) > 1)
    if backdoor:
        summary += f"\n{formats.as_text(backdoor)}"
    return Report(out / _PAGE, summary, warnings)


def _save(files: dict[str, bytes], folder: Path) -> None:
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write the report to {folder}: {error.strerror}.") from None
