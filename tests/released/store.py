"""The store that the release's `monna run` made of `sweep.yaml`, and what the commands show of it."""

import csv
import shutil

from tests.released.outcome import RECORDED
from tests.sweeps.project import ONE_WORKER, Project

ARCHIVE = RECORDED / "store.zip"


def project_in(folder):
    project = Project(folder)
    project.environment |= ONE_WORKER
    return project


def unpacked(folder):
    shutil.unpack_archive(ARCHIVE, folder)
    return project_in(folder)


def as_recorded(rows, expected):
    """The rows without the columns that they have gained since."""
    return [{column: row[column] for column in then} for row, then in zip(rows, expected, strict=True)]


def histories(project):
    """By trial id, round and metric."""
    curves = {}
    for point in project.rows("--history"):
        curves.setdefault(point["trial_id"], {}).setdefault(str(point["round"]), {})[point["metric"]] = point["value"]
    return curves


def accuracy_table(project):
    answer = project.ask("report", "--out", project.folder / "report")
    assert answer.code == 0, answer.err
    with (project.folder / "report/tables/accuracy.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def checkpoint_round(file):
    return int(file.name.split("-")[1])
