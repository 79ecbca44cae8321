import pickle
import struct
import urllib.error
import urllib.request

import numpy as np
import pytest
import torch
import torchvision

import monna

RNG = np.random.default_rng(0)


def assert_standardised(x):
    axes = (0, *range(2, x.ndim))
    torch.testing.assert_close(x.mean(axes), torch.zeros(x.shape[1]), atol=1e-5, rtol=0)
    torch.testing.assert_close(x.std(axes, correction=0), torch.ones(x.shape[1]))


def test_digits_are_scikit_learn_s():
    from sklearn.datasets import load_digits

    (x, y), data = load_digits(return_X_y=True), monna.Trial().load_data()
    train = x[np.arange(len(y)) % 5 > 0]
    assert data.test_y.tolist() == y[::5].tolist()
    np.testing.assert_allclose(data.test_x.flatten(1), (x[::5] - train.mean()) / train.std(), atol=1e-5)


def test_digits_are_as_declared():
    trial = monna.Trial()
    assert trial.load_data().facts == trial.dataset.spec.facts
    assert_standardised(trial.load_data().train_x)


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")])
def test_idx_files_under_a_torchvision_root(name, folder, tmp_path, monkeypatch):
    (raw := tmp_path / folder / "raw").mkdir(parents=True)
    for part, size in (("train", 30), ("t10k", 10)):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, size, 28, 28) + RNG.bytes(size * 784))
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, size) + bytes(range(10)) * (size // 10)
        )
    monkeypatch.setenv("MONNA_DATA", str(tmp_path))
    data = monna.Trial(dataset=name).load_data()
    assert data.train_x.shape == (30, 1, 28, 28)
    assert data.test_y.tolist() == list(range(10))
    assert_standardised(data.train_x)


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_batches_under_a_torchvision_root(name, tmp_path, monkeypatch):
    layout = getattr(torchvision.datasets, name.upper())
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)  # these are not the real files
    (folder := tmp_path / layout.base_folder).mkdir()
    pixels = RNG.integers(0, 256, (10, 3072), dtype=np.uint8)
    for file, _ in layout.train_list + layout.test_list:
        (folder / file).write_bytes(pickle.dumps({"data": pixels, "labels": list(range(10))}))
    (folder / layout.meta["filename"]).write_bytes(pickle.dumps({layout.meta["key"]: []}))
    plain, augmented = (monna.Trial(dataset={"name": name, "augment": flag}, n=2) for flag in (False, True))
    data = plain.load_data(tmp_path)
    assert_standardised(data.train_x)
    assert np.corrcoef(data.test_x[3, 1].flatten(), pixels[3, 1024:2048])[0, 1] == pytest.approx(1)
    assert plain.data_key == augmented.data_key
    assert not torch.equal(*(monna.Simulation(t, data=data).step().gradients for t in (plain, augmented)))


def test_missing_data_without_a_network(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    with pytest.raises(monna.SettingError, match=r"FashionMNIST is not under .* download failed .* --data-dir"):
        monna.Trial(dataset="fashion_mnist").load_data(tmp_path)


def npz_trial(path, shape=(5,), **replaced):
    arrays = {f"x_{part}": RNG.normal(3, 2, (40, *shape)) for part in ("train", "test")}
    arrays |= {f"y_{part}": np.arange(40) % 3 for part in ("train", "test")} | replaced
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})
    return monna.Trial.from_settings({"dataset": {"name": "npz", "path": path.name}, "n": 4}, path.parent)


@pytest.mark.parametrize(("saved", "loaded"), [((5,), (5,)), ((6, 7), (1, 6, 7)), ((6, 7, 3), (3, 6, 7))])
def test_npz(saved, loaded, tmp_path):
    trial = npz_trial(tmp_path / "a.npz", saved, y_test=(np.arange(40.0) % 3)[:, None])
    assert trial.load_data().facts.shape == loaded
    assert trial.load_data().facts.classes == 3
    assert_standardised(trial.load_data().train_x)
    assert monna.Simulation(trial).step().mixed.isfinite().all()


def test_an_npz_counts_by_its_content(tmp_path):
    first = npz_trial(tmp_path / "a.npz").id
    (tmp_path / "a.npz").rename(tmp_path / "b.npz")
    assert monna.Trial(dataset={"name": "npz", "path": tmp_path / "b.npz"}, n=4).id == first
    assert npz_trial(tmp_path / "b.npz").id != first


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"y_test": None}, "no array y_test"),
        ({"y_train": np.arange(39)}, "one label an input"),
        ({"y_train": np.eye(40)}, "one label an input"),
        ({"y_train": np.full(40, 0.5)}, "whole numbers"),
        ({"y_train": np.full(40, -1)}, "whole numbers"),
        ({"y_train": np.full(40, "cat")}, "cat"),
        ({"x_test": np.full((40, 5), np.nan)}, "NaN"),
        ({"x_test": np.zeros((40, 6))}, "shape"),
        ({"x_test": np.full((40, 5), None)}, "pickle"),
    ],
)
def test_a_bad_npz_names_its_cause(replaced, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        npz_trial(tmp_path / "a.npz", **replaced).check()
