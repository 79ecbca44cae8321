"""A sweep's trials read the bytes that their ids were made from."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import monna
from monna import shipping
from monna.capture import Capture
from monna.usercode import files


@dataclass(frozen=True)
class Table:
    file: Path


def planned(folder, **settings):
    trial = monna.Trial.from_settings(settings, Capture(folder))
    return trial, trial.id


@pytest.mark.parametrize(
    ("annotation", "default", "given", "file_in"),
    [
        (Path, None, "data/a.txt", lambda path: path),
        (Path, Path("data/a.txt"), None, lambda path: path),
        (Path, None, "data", lambda folder: folder / "a.txt"),
        (Path, None, "linking", lambda folder: folder / "link" / "a.txt"),
        (list[Path], None, ["data/a.txt"], lambda paths: paths[0]),
        (set[Path], None, ["data/a.txt"], min),
        (dict[str, Path], None, {"a": "data/a.txt"}, lambda paths: paths["a"]),
        (Table, None, {"file": "data/a.txt"}, lambda table: table.file),
    ],
)
def test_an_edit_makes_a_new_trial_and_leaves_the_planned_one(annotation, default, given, file_in, tmp_path):
    @monna.aggregator
    def reader(vectors, *, option: annotation = default):
        return file_in(option).read_text()

    for name in ("data", "linking"):
        (tmp_path / name).mkdir()
    (tmp_path / "linking" / "link").symlink_to(tmp_path / "data")
    (tmp_path / "linking" / "loop").symlink_to(tmp_path / "linking")
    (tmp_path / "data" / "a.txt").write_text("first")
    rule = {"name": "reader", "option": given} if given else "reader"
    trial, identity = planned(tmp_path, aggregator=rule)
    (tmp_path / "data" / "a.txt").write_text("edited")
    assert trial.aggregator(None) == "first"
    assert trial.id == identity != planned(tmp_path, aggregator=rule)[1]


@pytest.mark.parametrize("name", ["new.txt", "old.txt"])
def test_a_write_to_a_copy_is_refused_and_reaches_no_later_trial(name, tmp_path, monkeypatch):
    @monna.aggregator
    def writer(vectors, *, out: Path):
        (out / name).write_text("two")

    monkeypatch.setattr(files, "_copies", {})
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "old.txt").write_text("one")
    trial, _ = planned(tmp_path, aggregator={"name": "writer", "out": "out"})
    (snapshot,) = trial.aggregator.pinned.files.values()
    rule, key = shipping.unpacked(shipping.packed(trial)).aggregator, (snapshot.digest, "out")
    files.keep_copy(*key, snapshot.contents(), tmp_path / "worker")
    files.check_untouched([key])
    rule(None)
    with pytest.raises(monna.SettingError, match=f"wrote to out/{name}.*make the option a `str`"):
        files.check_untouched([key])
    files.keep_copy(*key, snapshot.contents(), tmp_path / "worker")
    assert {file.name: file.read_text() for file in rule.options["out"].iterdir()} == {"old.txt": "one"}


def rows(count):
    return "x,y\n" + "".join(f"{row},{row % 2}\n" for row in range(count))


TABLE = {"name": "csv", "path": "table.csv", "label": "y", "test_share": 0.5}


def test_a_data_set_is_loaded_as_it_was(tmp_path):
    (tmp_path / "table.csv").write_text(rows(40))
    trial, _ = planned(tmp_path, dataset=TABLE)
    (tmp_path / "table.csv").unlink()
    assert len(trial.load_data().train_y) == 20


def test_a_data_set_that_is_edited_as_it_loads_is_loaded_as_it_was(tmp_path):
    (file := tmp_path / "count.txt").write_text("10")

    @monna.dataset
    def counted(*, path: Path):
        file.write_text("200")
        examples = [([1.0], row % 2) for row in range(int(path.read_text()))]
        return examples, examples

    trial, _ = planned(tmp_path, dataset={"name": "counted", "path": file})
    assert len(trial.load_data().train_y) == 10


def test_a_file_too_large_to_keep_is_refused_once_edited(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES_KEPT", 10)
    (tmp_path / "table.csv").write_text(rows(42))
    trial, _ = planned(tmp_path, dataset=TABLE)
    (tmp_path / "table.csv").write_text(rows(60))
    with pytest.raises(monna.SettingError, match=r"table\.csv has changed since the sweep was read"):
        trial.load_data()


def test_a_trial_outside_a_sweep_follows_its_file(tmp_path):
    (tmp_path / "table.csv").write_text(rows(44))
    trial = monna.Trial.from_settings({"dataset": TABLE}, tmp_path)
    assert trial.id == planned(tmp_path, dataset=TABLE)[1]
    (tmp_path / "table.csv").write_text(rows(64))
    assert len(trial.load_data().train_y) == 32


def test_a_trial_arrives_with_its_id_where_its_file_is_missing(tmp_path):
    (tmp_path / "table.csv").write_text(rows(40))
    trial, identity = planned(tmp_path, dataset=TABLE, protocol="adaptive_fedavg")
    (tmp_path / "table.csv").unlink()
    arrived = shipping.unpacked(shipping.packed(trial))
    assert arrived.id == identity
    assert arrived.flat() == trial.flat()
