"""Whole trials on the stand-in for a GPU: they train, resume and score there as they do on the CPU.

The CPU takes the GPU's path here, so that it draws the same noise and meets the same ties. `test_gpu_check.py` compares
that path with the CPU's own.
"""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import monna
from benchmarks import gpu
from monna.config import registry
from monna.config.suites import SUITES
from monna_sweeps import spec
from tests.core.backends import stand_in
from tests.core.text import tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*deterministic implementation")]

EXAMPLES = Path(__file__).parents[3] / "examples"
SHORT = {"rounds": 4, "eval_every": 2}
TINY = SHORT | {"n": 9, "f": 2, "attack": "sign_flip", "model": {"name": "mlp", "hidden": 6}}
FEW = {"protocol": "dsgd", "n": 3, "f": 1, "batch_size": 4}
TEXTS = FEW | {
    "dataset": {"name": "text", "path": "reviews.csv", "text": "review", "label": "stars"},
    "model": {"name": "pretrained", "checkpoint": "encoder", "lora": 2},
}
WARDS = {"name": "csv", "path": EXAMPLES / "wards.csv", "label": "outcome", "client": "hospital"}


def names_of(kind):
    """Of its built-in components. Other tests may have added their own by now."""
    return [name for name in kind.entries if name in kind.built_ins]


def fedavg(**options):
    return {"protocol": {"name": "fedavg", "clients_per_round": 7, "local_steps": 2, **options}}


def protocol(name):
    return {"protocol": {"name": name, **gpu.OPTIONS.get(name, {})}, "n": 13}


# Where a trial names a component of each kind, unless that is the setting with the kind's name.
PLACES = {
    "protocol": lambda choice: protocol(choice["name"]),
    "topology": lambda choice: {"protocol": "gossip", "topology": choice, "n": 14},
    "model": lambda choice: FEW | {"model": choice},
    "aggregator": lambda choice: {"aggregator": choice, "trusted": 10},
    "pre_aggregator": lambda choice: {"pre_aggregators": [choice], "aggregator": "median"},
    "attack": lambda choice: {"attack": choice, "trusted": 10},
    "selection": lambda choice: fedavg(selection=choice),
    "client_optimizer": lambda choice: fedavg(client_optimizer=choice),
    "server_optimizer": lambda choice: fedavg(server_optimizer=choice),
    "codec": lambda choice: protocol("quafl") | {"uplink": choice, "downlink": choice},
}
# The options that a component requires, or without which it would sleep through four rounds.
OPTIONS = {
    "aggregator fl_detector": {"window": 2},
    "attack intermittent": {"idle": 1},
    "attack mixed": {"attacks": ["alie", "backdoor"]},
    "attack planned": {"horizon": 2, "steps": 1},
    "attack poisoned_fl": {"every": 2},
    "attack swell": {"strike": 0.5},
    "availability joining": {"until": 3},
    "byzantine listed": {"nodes": [0, 5]},
    "dataset csv": WARDS,
    "dataset image_folder": {"path": "images"},
    "dataset npz": {"path": "table.npz"},
    "dataset sst2": {"path": "sst2.tsv", "test_path": "sst2.tsv"},
    "dataset text": TEXTS["dataset"],
    "lr_schedule cosine": {"length": 4},
    "lr_schedule milestones": {"at": [2]},
    "lr_schedule plateau": {"window": 1, "patience": 1, "cooldown": 0, "min_delta": 10},
    "model pretrained": TEXTS["model"],
    "privacy gaussian": {"clip": 1, "noise_multiplier": 0.1},
    "selection attacker_share": {"after": 0.2},
    "selection attackers_from": {"round": 2},
    "selection attackers_until": {"round": 2},
    "topology edges": {"path": "ring.txt"},
}
# The other settings that it requires.
SETTINGS = {
    "aggregator bulyan": {"n": 13},
    "attack dissensus": {"protocol": "gossip"},
    "attack spectral": {"protocol": "gossip"},
    "dataset least_squares": {"model": "linear"},
    "dataset sst2": FEW | {"model": TEXTS["model"]},
    "dataset text": TEXTS,
    "model pretrained": TEXTS,
    "model resnet18": {"protocol": "solo", "n": 1, "f": 0, "attack": "none", "rounds": 2},
    "partition natural": {"dataset": WARDS, "n": 8},
    "selection attacker_share": {"n": 14, "f": 7},
    "task next_token": TEXTS | {"model": TEXTS["model"] | {"checkpoint": "decoder"}},
    "task regression": {"dataset": "least_squares"},
}
FOR_PEERS_ONLY = ("balance",)


def built_ins():
    for label, kind in registry.KINDS.items():
        for name in names_of(kind):
            case = f"{label} {name}"
            choice = {"name": name, **OPTIONS.get(case, {})}
            yield case, (PLACES[label](choice) if label in PLACES else {label: choice}) | SETTINGS.get(case, {})


def combinations():
    """The further branches that options, or two components together, lead to."""
    for name in names_of(registry.aggregator):
        if name in FOR_PEERS_ONLY:
            continue
        choice = {"name": name, **OPTIONS.get(f"aggregator {name}", {})}
        yield (
            f"{name} at a server, searched",
            {"protocol": "dsgd", "aggregator": choice, "attack": "foe", "f": 1, "trusted": 10},
        )
    for name in names_of(registry.protocol):
        absences = {"availability": "random"} if registry.protocol.entries[name].target.heeds_absence() else {}
        yield f"{name}, poisoned", protocol(name) | absences | {"attack": "label_flip", "model": "mlp_norm"}
    for number, attack in enumerate(each for suite in SUITES.values() for each in suite if not isinstance(each, str)):
        yield f"suites' {number}, {attack['name']}", {"attack": attack, "aggregator": "trimmed_mean", "n": 7}
    refined = {"protocol": "dsgd", "attack": {"name": "through_defence", "steps": 1}}
    for name, options in {"median": {}, "geometric_median": {"iterations": 2}, "krum": {}, "foolsgold": {}}.items():
        yield f"refined against {name}", refined | {"aggregator": {"name": name, **options}}
    planned = {"name": "planned", **OPTIONS["attack planned"]}
    feedback = {"name": "top_k", "error_feedback": True}
    yield "rehearsed with Adam", fedavg(client_optimizer="adam") | {"attack": planned, "model": "cnn_bn"}
    yield "searched through codecs", {"attack": "alie", "uplink": [feedback, {"name": "linear", "hadamard": True}]}
    yield "searched on a graph", {"protocol": {"name": "gossip", "dropout": 0.2}, "attack": "alie", "n": 7}
    yield "fang against krum", {"attack": {"name": "fang", "against": "krum"}, "aggregator": "krum"}
    yield "masked backdoor", fedavg() | {"attack": {"name": "backdoor", "mask": 0.5, "boost": "search", "split": True}}
    yield "backdoor in texts", TEXTS | {"attack": {"name": "backdoor", "phrase": "james bond"}}
    yield "ascent on texts", TEXTS | {"attack": {"name": "ascent", "batch_size": 4, "z": 1}}
    yield "trusted texts", TEXTS | {"aggregator": "fltrust", "trusted": 4}
    yield "penalties", {"weight_decay": 0.01, "norm_penalty": 0.01, "clip_norm": 0.5}
    yield "uneven batches", FEW | {"model": "cnn_bn", "partition": "dirichlet", "batch_size": 40}
    yield "server's noise", fedavg(weighting="uniform") | {"privacy": OPTIONS["privacy gaussian"] | {"where": "both"}}


CASES = dict([*built_ins(), *combinations()])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the cases name."""
    folder, draw = tiny.fill(tmp_path_factory.mktemp("files")), np.random.default_rng(0)
    (folder / "ring.txt").write_text("".join(f"{node} {(node + 1) % 12}\n" for node in range(12)))
    sentences = tiny.reviews().rename(columns={"review": "sentence", "stars": "label"})
    sentences[["sentence", "label"]].to_csv(folder / "sst2.tsv", sep="\t", index=False)
    x, y = draw.normal(size=(80, 5)), np.arange(80) % 2
    np.savez(folder / "table.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    for number, pixels in enumerate(draw.integers(256, size=(40, 8, 8), dtype=np.uint8)):
        (file := folder / "images" / f"class {number % 2}" / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
    return folder


@pytest.fixture(autouse=True)
def _no_kernels_or_hub(monkeypatch):
    monkeypatch.setenv("MONNA_KERNELS", "off")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(autouse=True)
def _no_example_hides_a_built_in():
    monna.plugins.use([])


def data_for(trial):
    """Images are made up: that needs no download, and they can be few and small."""
    if facts := trial.dataset.spec.facts:
        return gpu.made_up((facts.shape[0], 12, 12), train=200, test=20)
    return trial.load_data()


def outcome(trial, device, pieces):
    """All that a run stores, by name. Each piece of the rounds resumes from the checkpoint of the one before."""
    data, curves, checkpoint = data_for(trial), [], None
    for rounds in pieces:
        simulation = gpu.on(device, trial, data)
        if checkpoint:
            simulation.load_state_dict(safetensors.torch.load(checkpoint))
        curves += [simulation.advance() for _ in range(rounds) if not simulation.finished]
        state = {name: tensor.cpu() for name, tensor in simulation.state_dict(records=True).items()}
        checkpoint = safetensors.torch.save(state)
    stored = {"curves": curves, "finals": simulation.evaluate(), "artifacts": simulation.artifacts()}
    module = {name: tensor.cpu() for name, tensor in simulation.module().state_dict().items()}
    return dict(leaves(stored | {"records": simulation.records()})), state | module


def leaves(value, path=""):
    """Each number under its path. A text or None becomes part of the path, and so has to be equal."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, f"{path}/{key}")
    else:
        yield (path, value) if isinstance(value, int | float) else (f"{path}/{value}", 0)


def assert_as_on_the_cpu(trial, tolerance=1e-5):
    expected_numbers, expected_tensors = outcome(trial, "cpu", [trial.rounds])
    with stand_in.plugged_in() as device:
        numbers, tensors = outcome(trial, device, [trial.rounds // 2] * 2)
    torch.testing.assert_close(tensors, expected_tensors, rtol=1e-4, atol=tolerance, equal_nan=True)
    assert numbers == pytest.approx(expected_numbers, rel=1e-4, abs=tolerance, nan_ok=True)


@pytest.mark.parametrize("case", CASES)
def test_a_built_in_component(case, folder):
    assert_as_on_the_cpu(monna.Trial.from_settings(TINY | CASES[case], folder))


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.name)
def test_an_example(file, request):
    tolerance = 1e-5
    if file.stem == "pretrained":
        request.getfixturevalue("pretrained_weights")
        tolerance = 1e-3  # Off the CPU, torch resizes images by another formula when it has to be deterministic.
    sweep = spec.load(file, [f"trial.{key}={value}" for key, value in SHORT.items()])
    for trial in map(sweep.trial, sweep.trials):
        if trial.seed == 0:
            assert_as_on_the_cpu(trial, tolerance)


@pytest.mark.parametrize("rule", ["inner_mean", "reputation"])
@pytest.mark.parametrize(
    "attack", [{"name": "ascent", "apart": True}, {"name": "sleeper", "patience": 2}], ids=lambda attack: attack["name"]
)
def test_an_example_s_rule_under_a_search(rule, attack):
    monna.plugins.use(EXAMPLES / f"{name}.py" for name in ("my_components", "reputation", "sleeper"))
    assert_as_on_the_cpu(monna.Trial(**TINY | {"aggregator": rule, "attack": attack, "n": 4, "f": 1, "trusted": 10}))


@pytest.mark.parametrize("name", names_of(registry.protocol))
def test_a_round_is_near_that_of_the_cpu_s_own_path(name, device):
    trial = monna.Trial(**gpu.SMALL | protocol(name) | gpu.NEEDS.get(name, {}))
    assert gpu.distance_from_cpu(device, trial, gpu.made_up((1, 8, 8), 400, 20)) <= gpu.TOLERANCE
