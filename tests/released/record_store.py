"""The part of `record.py` that runs a real sweep, stops it, and packs its store with no trace of the machine."""

import re
import shutil
import signal
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from tests.released.cases import HERE
from tests.released.store import ARCHIVE, project_in

SOURCES = [HERE / "sweep.yaml", HERE / "plugins/my_components.py", HERE / "plugins/hindered.py"]
NEUTRAL_TAGS = {"monna.host": "host", "monna.hardware": "cpu", "monna.node": "0", "monna.pid": "0"}


def make():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for file in SOURCES:
            shutil.copy(file, folder)
        project = project_in(folder)
        run_until_stalled(project)
        pack(project, SOURCES, ARCHIVE)


def pack(project, sources, archive_file):
    folder = project.folder
    _scrub(project.store)
    kept = [folder / file.name for file in sources] + sorted(project.store.rglob("[!.]*"))
    with zipfile.ZipFile(archive_file, "w") as archive:
        for file in filter(Path.is_file, kept):
            assert str(folder).encode() not in file.read_bytes(), file
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED, 9)


def run_until_stalled(project):
    cue = project.folder / "stalled"
    project.environment["MONNA_TEST_HINDER"] = str(cue)
    try:
        launch = project.start()
        launch.until(cue.exists)
        launch.process.send_signal(signal.SIGINT)
        ended = launch.wait()
    finally:
        project.close()
    assert ended.code == 130, ended.err


def _without_folders(traceback):
    return re.sub(r'File "[^"]*/', 'File "', traceback)


def _scrub(store):
    for file in store.rglob("error.txt"):
        file.write_text(_without_folders(file.read_text()))
    with closing(sqlite3.connect(store / "mlflow.db", isolation_level=None)) as database:
        database.create_function("without_folders", 1, _without_folders)
        database.execute("UPDATE tags SET value = without_folders(value) WHERE key = 'monna.error'")
        database.executemany("UPDATE tags SET value = ? WHERE key = ?", [(v, k) for k, v in NEUTRAL_TAGS.items()])
        database.execute("UPDATE runs SET user_id = 'unknown'")
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            move = f"UPDATE {table} SET {column} = replace({column}, ?, 'file:///nowhere/monna-runs')"
            database.execute(move, [store.as_uri()])
        database.execute("VACUUM")
