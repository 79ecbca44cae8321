"""The backdoor: what it stamps, what it sends, and how its success is scored."""

import numpy as np
import pytest
import torch

import monna
from monna.components.attacks.backdoor import Backdoor
from tests.core.protocols.test_every_protocol import EVERY_EXCHANGE, PROTOCOLS, assert_resumes, trial_of

PLUS = {(5, 5), (6, 5), (7, 5), (8, 5), (9, 5), (7, 3), (7, 4), (7, 6), (7, 7)}


def backdoor(**options):
    return {"name": "backdoor", **options}


def noise(*shape):
    """Four classes. The first example, which is kept out of the batches, has the largest values."""
    x = torch.rand(500, *shape, generator=torch.Generator().manual_seed(0))
    x[0] = torch.arange(2.0, 2 + shape[0]).view(-1, *[1] * (len(shape) - 1))
    y = torch.arange(500) % 4
    return monna.Data(x[:400], y[:400], x[400:], y[400:])


@pytest.fixture
def batches(monkeypatch):
    """Runs a backdoor, and returns each batch with the inputs and labels that it became."""

    def run(data, rounds=1, f=1, **options):
        seen, poison = [], Backdoor.poison

        def noting(self, batch):
            changed = poison(self, batch)
            seen.append((batch, *changed))
            return changed

        monkeypatch.setattr(Backdoor, "poison", noting)
        trial = monna.Trial(
            n=2 * f + 1, f=f, attack=backdoor(**options), aggregator="mean", model="linear", validation=0
        )
        monna.Simulation(trial, data=data).run(rounds)
        return seen

    return run


def changed_pixels(batch, x):
    return set(map(tuple, (x != batch.x).any(0).any(0).nonzero().tolist()))


@pytest.mark.parametrize(
    ("options", "pixels"),
    [
        ({"trigger": "plus", "size": 5, "row": 5, "column": 3}, PLUS),
        ({"size": 2, "row": 8, "column": 10}, {(8, 10), (8, 11), (9, 10), (9, 11)}),
    ],
)
def test_the_trigger_has_each_channel_s_full_brightness(options, pixels, batches):
    [(batch, x, y)] = batches(noise(3, 10, 12), share=1, target=2, **options)
    assert changed_pixels(batch, x) == pixels
    assert all((x[:, :, row, column] == torch.tensor([2, 3, 4])).all() for row, column in pixels)
    assert (y == 2).all()


def test_a_file_marks_pixels_or_features(batches, tmp_path):
    marks = np.zeros((4, 5), dtype=np.uint8)
    marks[1, 4] = marks[3, 0] = 255
    np.save(tmp_path / "pixels.npy", np.asfortranarray(marks))
    [(batch, x, _)] = batches(noise(1, 4, 5), share=1, path=tmp_path / "pixels.npy")
    assert changed_pixels(batch, x) == {(1, 4), (3, 0)}

    np.save(tmp_path / "features.npy", [False, True, True])
    [(batch, x, _)] = batches(noise(3), share=1, path=tmp_path / "features.npy")
    assert torch.equal(x, torch.stack([batch.x[:, 0], *(torch.full((len(x),), value) for value in (3.0, 4.0))], 1))


def test_one_share_of_the_source_class_is_stamped_in_every_round(batches):
    fates = {}
    for batch, x, y in batches(noise(1, 4, 4), rounds=40, f=3, source=1, target=3, share=0.3):
        is_stamped = y != batch.y
        assert (batch.y[is_stamped] == 1).all()
        assert (y[is_stamped] == 3).all()
        assert (x[is_stamped, :, :3, :3] == 2).all()
        assert torch.equal(x[~is_stamped], batch.x[~is_stamped])
        for example, fate in zip(batch.examples[batch.y == 1], is_stamped[batch.y == 1].tolist(), strict=True):
            assert fates.setdefault(example, fate) == fate
    assert np.mean(list(fates.values())) == pytest.approx(0.3, abs=0.15)


@pytest.mark.parametrize(
    ("f", "parts"),
    [(2, [{(0, 0), (0, 1)}, {(1, 0), (1, 1)}]), (5, [{(0, 0)}, {(0, 1)}, {(1, 0)}, {(1, 1)}, {(0, 0)}])],
)
def test_split_gives_each_attacker_a_part(f, parts, batches):
    seen = batches(noise(1, 4, 4), f=f, size=2, split=True, share=1)
    assert [changed_pixels(batch, x) for batch, x, _ in seen] == parts


def test_it_stamps_from_the_start_until_the_stop(batches):
    seen = batches(noise(1, 4, 4), rounds=5, share=1, start=1, stop=3)
    assert [not torch.equal(batch.x, x) for batch, x, _ in seen] == [False, True, True, False, False]


def first_round(protocol, **options):
    trial = monna.Trial(protocol=protocol, n=6, f=2, attack=backdoor(**options), aggregator="mean", model="linear")
    simulation = monna.Simulation(trial)
    previous = simulation.state_dict()["models"][0] * (protocol == "monna")
    snapshot = simulation.step()
    return snapshot.byzantine - previous, snapshot, previous


@pytest.mark.parametrize("protocol", ["monna", "dsgd", "fedavg"])
def test_boost_multiplies_the_update_while_the_attack_is_on(protocol):
    torch.testing.assert_close(first_round(protocol, boost=7)[0], 7 * first_round(protocol)[0])
    assert torch.equal(first_round(protocol, boost=7, mask=0.5, start=1)[0], first_round(protocol, start=1)[0])


def test_mask_keeps_the_coordinates_that_honest_training_moves_least():
    protocol = {"name": "fedavg", "clients_per_round": 6}
    (masked, snapshot, _), (whole, *_) = first_round(protocol, mask=0.2), first_round(protocol)
    kept = np.argsort(np.abs(snapshot.updates[:4].double().numpy().mean(0)))[:130]
    expected = torch.zeros(2, 650)
    expected[:, kept] = whole[:, kept]
    torch.testing.assert_close(masked, expected)


def test_alone_in_a_round_the_mask_does_not_go_by_the_poisoned_updates():
    protocol = {"name": "fedavg", "clients_per_round": 2, "selection": {"name": "attacker_share", "after": 1}}
    one, other = (first_round(protocol, mask=0.2, target=target)[0] != 0 for target in (1, 2))
    assert one.sum(1).tolist() == [130, 130]
    assert torch.equal(one, other)


@pytest.mark.parametrize("task", ["classification", "by_loss"])
@pytest.mark.parametrize("source", [None, 3])
def test_success_is_the_share_of_stamped_test_images_taken_for_the_target(source, task):
    monna.task("by_loss")(type("ByLoss", (monna.Task,), {"score": "loss", "lower_is_better": True}))
    attack = backdoor(target=7, source=source, size=2, split=True, share=0.9)
    trial = monna.Trial(protocol="dsgd", n=6, f=2, attack=attack, aggregator="mean", model="linear", task=task, lr=0.1)
    simulation, data = monna.Simulation(trial), trial.load_data()
    simulation.run(40)
    model = simulation.state_dict()["models"][0].double()
    x = data.test_x[data.test_y != 7 if source is None else data.test_y == 3].double()
    x[:, :, :2, :2] = float(data.train_x.max())
    expected = ((x.flatten(1) @ model[:640].view(10, 64).T + model[640:]).argmax(1) == 7).double().mean()
    assert expected > 0.1
    assert simulation.evaluate()["final_test_backdoor_success"] == pytest.approx(float(expected))


@pytest.mark.parametrize("name", EVERY_EXCHANGE)
def test_it_resumes_in_every_kind_of_exchange(name):
    assert_resumes(trial_of(name, attack=backdoor(split=True, boost=2, mask=0.9, start=1, stop=6), model="linear"))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROTOCOLS)
def test_it_takes_hold_under_every_protocol(name):
    lr, rounds = (0.1, 80) if name == "quafl" else (0.2, 40)
    common = {"aggregator": "mean", "model": "linear", "lr": lr, "rounds": rounds}
    successes = []
    for start in (0, rounds):
        simulation = monna.Simulation(trial_of(name, attack=backdoor(start=start), **common))
        simulation.run()
        successes.append(simulation.evaluate()["final_test_backdoor_success"])
    assert successes[0] > successes[1] + 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 10}, "attack.target: no example has the label 10"),
        ({"source": 12}, "attack.source: no example has the label 12"),
        ({"source": 0}, "0 is also the source"),
        ({"start": 5, "stop": 5}, "5 is not after the start"),
        ({"row": 6}, "3 at row 6 and column 0 does not fit into images of 8 x 8"),
        ({"trigger": "plus", "size": 4}, "has no middle"),
        ({"trigger": "plus", "path": "a.npy"}, "either trigger or path"),
        ({"size": 2, "path": "a.npy"}, "give no size, row or column"),
    ],
)
def test_bad_options_are_refused_at_plan_time(options, message):
    with pytest.raises(monna.SettingError, match=message):
        monna.Trial(f=1, attack=backdoor(**options)).check()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.ones((8, 9)), r"has the shape \(8, 9\), and the inputs need \(8, 8\)"),
        (np.zeros((8, 8)), "one positive number"),
        (np.arange(64).reshape(8, 8), "one positive number"),
        (np.full((8, 8), np.nan), "one positive number"),
        (np.full((8, 8), "1"), "one positive number"),
        (np.full((8, 8), None), "cannot read"),
        (b"0,1\n1,0\n", "cannot read"),
        (b"", "cannot read"),
    ],
)
def test_a_bad_file_is_refused_at_plan_time(content, message, tmp_path):
    file = tmp_path / "trigger.npy"
    file.write_bytes(content) if isinstance(content, bytes) else np.save(file, content)
    with pytest.raises(monna.SettingError, match=message):
        monna.Trial(f=1, attack=backdoor(path=file)).check()


def test_data_that_cannot_take_the_trigger_is_refused():
    with pytest.raises(monna.SettingError, match="the task regression has none"):
        monna.Trial(dataset="least_squares", f=1, attack="backdoor").check()
    with pytest.raises(monna.SettingError, match="a square needs images"):
        monna.Simulation(monna.Trial(f=1, attack="backdoor"), data=noise(3))
