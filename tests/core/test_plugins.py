"""Users' components work as the built-in ones do, and their faults are named."""

import random
from pathlib import Path

import byzfl
import numpy as np
import pytest
import torch

import monna
from monna.config import registry

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_components.py"
RULE = "import monna\n\n@monna.aggregator\ndef first(vectors, scale=1.0):\n    return scale * vectors[0]\n"


@pytest.mark.parametrize(
    "method",
    [
        {"aggregator": "inner_mean", "pre_aggregators": ["clamp", "nnm"], "momentum": 0.5, "attack": "alie"},
        {"aggregator": "nna", "pre_aggregators": ["nnm", "clamp"], "momentum": 0.5},
        {"protocol": "dsgd", "aggregator": "inner_mean", "uplink": "sign", "momentum": 0.5},
        {"protocol": {"name": "solo", "steps": 2}},
    ],
)
def test_the_example_learns(method):
    monna.plugins.use([EXAMPLE])
    task = {"dataset": "blobs", "model": "tanh_mlp", "partition": "round_robin", "attack": "shrink"}
    trial = monna.Trial(n=7, f=1, rounds=5, lr=0.3, **task | method)
    simulation = monna.Simulation(trial)
    simulation.run()
    assert simulation.evaluate()["final_test_accuracy"] > 0.95


def test_a_trial_knows_its_plug_in_files():
    monna.plugins.use([EXAMPLE])
    assert monna.Trial(aggregator="inner_mean").plugin_files() == [EXAMPLE]


def test_a_wrapped_peer_s_rule_gives_what_the_built_in_gives():
    monna.aggregator("theirs", bound="k > 2f")(lambda vectors, f: byzfl.TrMean(f)(vectors))
    monna.pre_aggregator("their_nnm")(lambda vectors, f: byzfl.NNM(f)(vectors))
    ours, theirs = (
        monna.Simulation(monna.Trial(f=3, attack="sign_flip", aggregator=rule, pre_aggregators=[pre])).step().mixed
        for rule, pre in (("trimmed_mean", "nnm"), ("theirs", "their_nnm"))
    )
    torch.testing.assert_close(ours, theirs)


def test_a_declared_bound_is_checked():
    monna.aggregator("theirs", bound="k > 2f")(lambda vectors: vectors[0])
    with pytest.raises(monna.BoundError, match="theirs needs k > 2f"):
        monna.Trial(n=9, f=3, attack="sign_flip", aggregator="theirs")


def test_a_plain_function_may_overwrite_its_inputs():
    monna.aggregator("careless")(lambda vectors, pivot: vectors.zero_()[0] + pivot.add_(1))
    snapshot = monna.Simulation(monna.Trial(aggregator="careless")).step()
    torch.testing.assert_close(snapshot.mixed, snapshot.local + 1)


@pytest.mark.parametrize("seen_as", [torch.as_tensor, np.asarray])
def test_a_batched_rule_may_return_a_view_of_its_inbox(seen_as):
    monna.aggregator("viewing")(lambda inbox: seen_as(inbox.pool.vectors)[1:])
    snapshot = monna.Simulation(monna.Trial(n=6, f=1, attack="sign_flip", aggregator="viewing")).step()
    assert torch.equal(snapshot.mixed, torch.cat([snapshot.local, snapshot.byzantine])[1:])


def use(file, text=RULE):
    file.write_bytes(text.encode())
    monna.plugins.use([file])


def test_an_option_gets_the_type_of_its_default(tmp_path):
    use(tmp_path / "rule.py")
    assert monna.aggregate({"name": "First", "scale": "2"}, torch.ones(2, 1)).item() == 2


@pytest.mark.parametrize(
    ("options", "message"), [({"scael": 2}, "Did you mean 'scale'"), ({"scale": "big"}, "'big' is not valid")]
)
def test_a_bad_option_is_refused_as_a_built_in_s_is(options, message, tmp_path):
    use(tmp_path / "rule.py")
    with pytest.raises(monna.SettingError, match=message):
        monna.Trial(aggregator={"name": "first", **options})


def test_a_file_s_name_line_endings_and_byte_order_mark_change_no_id(tmp_path):
    use(tmp_path / "a.py")
    original = monna.Trial(aggregator="first").id
    use(tmp_path / "b.py", "\ufeff" + RULE.replace("\n", "\r\n"))
    assert monna.Trial(aggregator="first").id == original


@pytest.mark.parametrize(("aggregator", "is_new"), [("first", True), ("median", False)])
def test_an_edit_makes_new_trials_of_just_those_that_use_the_file(aggregator, is_new, tmp_path):
    use(tmp_path / "rule.py")
    original = monna.Trial(aggregator=aggregator).id
    use(tmp_path / "rule.py", RULE.replace("[0]", "[1]"))
    assert (monna.Trial(aggregator=aggregator).id != original) == is_new


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULE + RULE, "'first' is taken by .*rule.py"),
        (RULE + "import absent\n", "rule.py, line 6: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)\n", "rule.py, line 2: SystemExit"),
        ("def broken(:\n", "SyntaxError"),
        (RULE.replace("aggregator", "aggregator(bund='k > f')"), "Did you mean 'bound'"),
    ],
)
def test_a_bad_file_names_its_cause_and_leaves_nothing_behind(text, message, tmp_path):
    (tmp_path / "rule.py").write_text(text)
    with pytest.raises(monna.SettingError, match=message):
        monna.plugins.use([tmp_path / "rule.py"])
    assert registry.users_components() == []


@pytest.mark.parametrize(("key", "name"), [("aggregator", "scalar"), ("attack", "short"), ("model", "narrow")])
def test_a_wrong_shape_is_blamed_on_the_component(key, name):
    monna.aggregator("scalar")(lambda vectors: vectors.mean())
    monna.attack("short")(lambda view: view.mean[:3])
    monna.model("narrow")(lambda shape, classes: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2)))
    with pytest.raises(ValueError, match=f"{name} .* shape"):
        monna.Simulation(monna.Trial(**{"f": 1, "attack": "sign_flip", key: name})).step()


def test_a_recurrent_model_on_tokens():
    class Reader(torch.nn.Module):
        def __init__(self, shape, classes):
            super().__init__()
            self.embedding, self.lstm = torch.nn.Embedding(5, 8), torch.nn.LSTM(8, classes, batch_first=True)

        def forward(self, tokens):
            return 5 * self.lstm(self.embedding(tokens))[0][:, -1]

    examples = [(tokens, tokens[-1] % 2) for tokens in torch.randint(5, (200, 3), generator=torch.manual_seed(0))]
    monna.model(Reader)
    monna.dataset("tokens")(lambda: (examples, examples))
    simulation = monna.Simulation(monna.Trial(model="reader", dataset="tokens", n=2, lr=0.5, momentum=0, rounds=30))
    simulation.run()
    assert simulation.evaluate()["final_test_accuracy"] > 0.95


def test_a_module_made_once_starts_every_trial_afresh():
    shared = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    monna.model("shared")(lambda shape, classes: shared)
    first = monna.Simulation(monna.Trial(model="shared"))
    start = first.state_dict()["models"]
    first.run(2)
    first.evaluate()
    assert torch.equal(monna.Simulation(first.trial).state_dict()["models"], start)


@pytest.mark.parametrize("protocol", ["monna", "quafl"])
def test_unusual_code_resumes_exactly(protocol):
    class Centring(torch.nn.Linear):
        def __init__(self, shape, classes):
            super().__init__(64, classes)
            self.register_buffer("mean", torch.zeros(64))
            self.register_buffer("floor", torch.tensor(-torch.inf))

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x.flatten(1).mean(0) if self.training else self.mean
            return super().forward(x.flatten(1).maximum(self.floor) - self.mean)

    @monna.aggregator
    def descent(vectors):
        point = vectors[np.random.randint(len(vectors))].requires_grad_()
        return point - torch.autograd.grad((vectors.detach() - point).square().mean(), point)[0] * random.random()

    monna.model(Centring)
    trial = monna.Trial(protocol=protocol, model="centring", aggregator="descent", n=5, f=2, attack="label_flip")
    straight, resumed = monna.Simulation(trial), monna.Simulation(trial)
    straight.run(3)
    resumed.load_state_dict(straight.state_dict())
    straight.run(3)
    resumed.run(3)
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), atol=0, rtol=0)
    assert straight.state_dict()["statistics"][0, :64].any()


def test_files_named_by_default_or_in_a_list_count_in_the_id(tmp_path):
    @monna.aggregator
    def reader(vectors, *, table: Path = Path("a.txt"), more: tuple[Path, ...] = (tmp_path / "b.txt",)):
        return vectors[0]

    ids = set()
    for a, b in (("x", "x"), ("x", "edited"), ("edited", "edited")):
        (tmp_path / "a.txt").write_text(a)
        (tmp_path / "b.txt").write_text(b)
        ids.add(monna.Trial.from_settings({"aggregator": "reader"}, tmp_path).id)
    assert len(ids) == 3


def test_a_partition_must_give_indices():
    monna.partition("masks")(lambda labels, n, rng: [labels % n == node for node in range(n)])
    with pytest.raises(monna.SettingError, match="arrays of indices"):
        monna.Simulation(monna.Trial(partition="masks", n=5))
