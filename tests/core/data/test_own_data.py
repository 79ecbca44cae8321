import struct

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from PIL import Image
from torch.utils.data import Dataset, Subset, TensorDataset

import monna
from tests.core.protocols.test_every_protocol import assert_resumes

X, Y = torch.randn(200, 4, generator=torch.Generator().manual_seed(0)), torch.arange(200) % 2
WRITERS = np.repeat(["ann", "bo", "cy", "di", "ed"], [100, 60, 30, 9, 1])


def trial_on(data, **settings):
    monna.dataset("mine", revision=str(id(data)))(lambda: data)
    return monna.Trial(**{"dataset": "mine", "n": 5} | settings)


def npz_trial(folder, arrays, options=(), **settings):
    np.savez(folder / "a.npz", **{"x_train": X, "y_train": Y, "x_test": X, "y_test": Y} | arrays)
    return monna.Trial(**{"dataset": {"name": "npz", "path": folder / "a.npz", **dict(options)}, "n": 5} | settings)


def shards_of(trial):
    return monna.Simulation(trial)._nodes.batches.shards


@pytest.mark.parametrize("source", ["npz", "plug-in"])
@pytest.mark.parametrize("seed", range(3))
def test_natural_gives_each_node_one_client_less_its_share_of_validation(source, seed, tmp_path):
    settings = {"partition": "natural", "validation": 0.2, "seed": seed}
    by_npz = npz_trial(tmp_path, {"client_train": WRITERS}, **settings)
    trial = by_npz if source == "npz" else trial_on(monna.Data(X, Y, X, Y, client_train=list(WRITERS)), **settings)
    held = {"".join(set(WRITERS[shard])): len(shard) for shard in shards_of(trial)}
    assert held == {"ann": 80, "bo": 48, "cy": 24, "di": 7, "ed": 1}


def test_natural_gives_fewer_nodes_several_whole_clients(tmp_path):
    fewer = npz_trial(tmp_path, {"client_train": WRITERS}, partition="natural", n=2)
    first, second = (set(WRITERS[shard]) for shard in shards_of(fewer))
    assert len(first) == 3
    assert len(second) == 2
    assert first & second == set()
    assert "5 clients for 2 nodes" in fewer.notes()[0]


def test_natural_refuses_more_nodes_than_clients(tmp_path):
    with pytest.raises(monna.SettingError, match="5 clients, too few"):
        npz_trial(tmp_path, {"client_train": WRITERS}, partition="natural", n=6).check()


@pytest.mark.parametrize("dataset", ["digits", "cifar10"])
def test_natural_needs_clients(dataset):
    with pytest.raises(monna.SettingError, match="client_train"):
        monna.Trial(dataset=dataset, partition="natural").check()


def test_a_partition_learns_the_rows_that_it_deals():
    @monna.partition(reads=("rows",))
    def by_writer(labels, n, rng, rows):
        assert labels.tolist() == Y[rows].tolist()
        return [np.flatnonzero(WRITERS[rows] == name) for name in ("ann", "bo", "cy")]

    shards = shards_of(trial_on(monna.Data(X, Y, X, Y), partition="by_writer", n=3, trusted=10))
    assert [set(WRITERS[shard]) for shard in shards] == [{"ann"}, {"bo"}, {"cy"}]


def test_a_partition_that_deals_rows_of_the_whole_set_is_told_how_to():
    monna.partition("unaware")(lambda labels, n, rng: np.array_split(np.arange(200), n))
    with pytest.raises(monna.SettingError, match="reads="):
        trial_on(monna.Data(X, Y, X, Y), partition="unaware").check()


def test_dealing_among_the_honest_nodes_only():
    trial = monna.Trial(n=7, f=2, attack="label_flip", deal_among="honest", validation=0)
    shards = shards_of(trial)
    assert sorted(np.concatenate(shards[:5])) == list(range(1437))
    assert [shard.tolist() for shard in shards[5:]] == [shard.tolist() for shard in shards[:2]]
    assert_resumes(trial)


@pytest.mark.parametrize("labels", [[1, 2], [0, 1, 3]])
def test_a_flip_to_a_class_that_nobody_has_is_refused(labels, tmp_path):
    y = np.resize(labels, 200)
    with pytest.raises(monna.SettingError, match="which no example has"):
        npz_trial(tmp_path, {"y_train": y, "y_test": y}, f=1, attack="label_flip").check()
    assert "No example has the label" in npz_trial(tmp_path, {"y_train": y, "y_test": y}).notes()[0]


def test_tokens_can_be_left_as_they_are(tmp_path):
    tokens = np.arange(1200, dtype=np.uint16).reshape(200, 3, 2)
    data = npz_trial(tmp_path, {"x_train": tokens, "x_test": tokens}, {"standardise": False}).load_data()
    assert data.train_x.dtype == torch.int64
    assert data.train_x.tolist() == tokens.tolist()


def test_image_folders_must_agree_on_their_classes(tmp_path):
    for folder in ("train/cat", "train/dog", "test/dog"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / folder / "a.png")
    to_tensor = torchvision.transforms.ToTensor()
    train, test = (torchvision.datasets.ImageFolder(tmp_path / part, to_tensor) for part in ("train", "test"))
    with pytest.raises(monna.SettingError, match=r"class_to_idx .* 'dog' is 1 in the training set, but 0"):
        trial_on((train, Subset(test, [0]))).check()


def test_a_dataset_that_draws_is_warned_of():
    class Jittered(TensorDataset):
        def __getitem__(self, index):
            return X[index] + torch.randn(4), Y[index]

    trial = trial_on((Jittered(X, Y), TensorDataset(X, Y)))
    assert "`augmentation`" in trial.notes()[0]
    with pytest.warns(UserWarning, match="`augmentation`"):
        monna.Simulation(trial)
    assert trial_on((TensorDataset(X, Y), TensorDataset(X, Y))).notes() == []


def test_data_frames_work():
    frame, series = pd.DataFrame(X.numpy(), index=range(5, 205)), pd.Series(Y.numpy(), index=range(5, 205))
    data = trial_on(monna.Data(frame, series, frame, series)).load_data()
    assert torch.equal(data.train_x, X)
    assert torch.equal(data.test_y, Y)


def test_a_data_frame_with_text_is_refused():
    frame, series = pd.DataFrame(X.numpy()), pd.Series(Y.numpy())
    with pytest.raises(monna.SettingError, match="train_x of monna.Data is a DataFrame"):  # noqa: RUF043
        monna.Data(frame.assign(name="a"), series, frame.assign(name="a"), series)


class Dicts(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        return {"x": X[index], "y": Y[index]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (monna.Data(X, Y, X[:, :3], Y), r"fails on the test inputs, which have shape \(3,\)"),
        (monna.Data(X, Y, X[:, None], Y), r"test inputs shape \(1, 4\)"),
        (monna.Data(X, Y, X.long(), Y), "type torch.int64"),
        (monna.Data(X.byte(), Y, X.byte(), Y), "of type torch.uint8 and not floats"),
        (monna.Data(X, Y, X, Y, client_train=[1, 2]), "200 training examples"),
        (monna.Data(X, Y, X, Y, client_train=[*WRITERS[:-1], None]), "no value at index 199"),
        (monna.Data(X, Y / 2, X, Y), "task: regression"),
        ((Dicts(), Dicts()), "holds a dict"),
        ((pd.DataFrame({"a": [1]}),) * 2, "pairs"),
    ],
)
def test_data_that_cannot_work_is_refused_at_plan_time(data, message):
    with pytest.raises(monna.SettingError, match=message):
        trial_on(data).check()


@pytest.mark.parametrize("kept", [0, 6, 1000])
def test_a_file_cut_short_is_fetched_again_or_named(kept, tmp_path, monkeypatch):
    (raw := tmp_path / "FashionMNIST" / "raw").mkdir(parents=True)

    def unpack(_=None):
        for part in ("train", "t10k"):
            (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 10, 28, 28) + bytes(7840))
            (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 10) + bytes(range(10)))

    def offline(_):
        raise RuntimeError("no route")

    unpack()
    (file := raw / "t10k-images-idx3-ubyte").write_bytes(file.read_bytes()[:kept])
    monkeypatch.setattr(torchvision.datasets.MNIST, "download", offline)
    with pytest.raises(monna.SettingError, match="t10k-images-idx3-ubyte was cut short"):
        monna.Trial(dataset="fashion_mnist").load_data(tmp_path)
    monkeypatch.setattr(torchvision.datasets.MNIST, "download", unpack)
    assert len(monna.Trial(dataset="fashion_mnist").load_data(tmp_path).test_x) == 10


@pytest.mark.parametrize(
    "settings",
    [
        {"dataset": {"name": "digits", "augment": True}},
        {"augmentation": [{"name": "crop", "margin": 2}, "noisy"], "protocol": "fedavg"},
        {"augmentation": "noisy"},
    ],
    ids=str,
)
def test_augmentation_is_drawn_afresh_and_resumes(settings):
    monna.augmentation("noisy")(lambda image: image + torch.randn(()))
    trial = monna.Trial(n=2, **settings)
    nodes = monna.Simulation(trial)._nodes
    same = [np.zeros(40, dtype=int)] * 2
    rounds = [nodes.batches.gather(np.arange(2), same, nodes.key(round)).x for round in (0, 1)]
    assert len(torch.cat(rounds).unique(dim=0)) == 4
    assert len(rounds[0][0].unique(dim=0)) >= 8
    assert_resumes(trial)


def test_augment_refuses_a_plug_in_that_has_taken_the_name_crop():
    monna.augmentation("crop")(lambda image: image)
    with pytest.raises(monna.SettingError, match="whose name a plug-in has taken"):
        monna.Simulation(monna.Trial(dataset={"name": "digits", "augment": True}))


def test_an_augmentation_that_cannot_work_is_refused_at_plan_time(tmp_path):
    monna.augmentation("halved")(lambda x: x[:2])
    with pytest.raises(monna.SettingError, match="crop needs images"):
        npz_trial(tmp_path, {}, {"augment": True}).check()
    with pytest.raises(monna.SettingError, match=r"halved returned shape \(2,\)"):
        npz_trial(tmp_path, {}, augmentation="halved").check()


@pytest.mark.parametrize(("source", "target"), [(0, 1), (1, 0)])
def test_an_aimed_flip_needs_both_its_classes(source, target, tmp_path):
    attack = {"name": "label_flip", "source": source, "target": target}
    with pytest.raises(monna.SettingError, match="0, which no example has"):
        npz_trial(tmp_path, {"y_train": Y + 1, "y_test": Y + 1}, f=1, attack=attack).check()


def test_test_labels_that_training_lacks_and_a_swamping_value_are_noted(tmp_path):
    swamped = X.clone()
    swamped[7, 2] = -9999
    outlier, unseen = npz_trial(tmp_path, {"x_train": swamped, "y_test": Y + 1}).notes()
    assert outlier.startswith("Row 7, column 2 of the training inputs: -9999")
    assert unseen.startswith("100 of the 200 test examples have a label that no training example has, such as 2.")


def test_data_frames_are_matched_by_name():
    frame = pd.DataFrame(X.numpy(), columns=list("abcd"))
    assert torch.equal(monna.Data(frame, Y, frame[list("dcba")], Y).test_x, X)
    with pytest.raises(monna.SettingError, match="the column 'd'"):
        monna.Data(frame, Y, frame[list("abc")], Y)


def test_data_given_to_a_simulation_is_vetted_too():
    def finals(*arrays):
        simulation = monna.Simulation(monna.Trial(n=4, rounds=2), data=monna.Data(*arrays))
        simulation.run()
        return simulation.evaluate()

    assert finals(X.double(), Y.float()[:, None], X.double(), Y) == finals(X, Y, X, Y)
    for arrays, message in (((X, 2 * Y - 1, X, Y), "whole numbers"), ((X, Y[:150], X, Y), "one label an input")):
        with pytest.raises(monna.SettingError, match=message):
            finals(*arrays)
