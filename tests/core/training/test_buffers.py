"""Models whose `forward` changes, or only reads, tensors that are not trained."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

import monna
from tests.core.plain import assert_close
from tests.core.protocols.test_every_protocol import PROTOCOLS, assert_resumes, trial_of

PRIVATE = {"protocol": "dsgd", "rounds": 2, "privacy": {"clip": 1, "noise_multiplier": 1}}


class Remembering(nn.Module):
    """Scales its logits by `scale(memory)`, after `change(self, x)` in training."""

    def __init__(self, first, change, scale=lambda memory: 1 + (memory % 3) / 4, *, persistent=True, scored=False):
        super().__init__()
        self.layer, self.change, self.scale, self.scored = nn.Linear(64, 10), change, scale, scored
        if isinstance(first, nn.Parameter) or not torch.is_tensor(first):
            self.memory = first
        else:
            self.register_buffer("memory", first, persistent=persistent)

    def forward(self, x):
        if self.training or self.scored:
            self.change(self, x)
        return self.layer(x.flatten(1)) * self.scale(self.memory)


class ActNorm(nn.Module):
    """As in Glow: the first batch, in either mode, sets the shift."""

    def __init__(self):
        super().__init__()
        self.shift, self.layer = nn.Parameter(torch.zeros(64)), nn.Linear(64, 10)
        self.register_buffer("initialized", torch.tensor(0, dtype=torch.uint8))

    def forward(self, x):
        if not self.initialized.item():
            self.shift.data.copy_(-x.flatten(1).mean(0))
            self.initialized.fill_(1)
        return self.layer(x.flatten(1) + self.shift)


def count(module, x):
    module.memory.data += 1


def assign(module, x):
    module.memory = module.memory + 1


def keep(module, x):
    pass


def flipping_every_third_step():
    def change(module, x):
        module.steps += 1
        module.memory ^= module.steps % 3 == 0

    module = Remembering(torch.tensor(False), change, lambda memory: 1.0 + memory)
    module.register_buffer("steps", torch.tensor(0))
    return module


MODELS = {
    "int64": lambda: Remembering(torch.tensor(0), count),
    "large": lambda: Remembering(torch.tensor(2**62 + 1), count),
    "generator": lambda: Remembering(torch.tensor(7), lambda m, x: m.memory.mul_(6364136223846793005).add_(1)),
    "not persistent": lambda: Remembering(torch.tensor(0, dtype=torch.int32), count, persistent=False),
    "real, not persistent": lambda: Remembering(torch.zeros(()), lambda m, x: m.memory.add_(x.std()), persistent=False),
    "assigned": lambda: Remembering(torch.tensor(0), assign),
    "assigned when scored": lambda: Remembering(torch.tensor(0), assign, scored=True),
    "real, assigned when scored": lambda: Remembering(torch.tensor(0.0), assign, scored=True),
    "of the data": lambda: Remembering(torch.tensor(0), lambda m, x: m.memory.add_((x > 0).sum())),
    "bool": lambda: Remembering(torch.tensor(False), lambda m, x: m.memory.logical_not_(), lambda memory: 1.0 + memory),
    "seldom": flipping_every_third_step,
    "complex": lambda: Remembering(torch.tensor(1 + 0j), lambda m, x: m.memory.mul_(1j), lambda z: 2 + z.imag),
    "frozen parameter": lambda: Remembering(nn.Parameter(torch.tensor(0), requires_grad=False), count),
    "actnorm": ActNorm,
}


def registered(module):
    monna.model("mine")(lambda shape, classes: module)
    return "mine"


def untrained(module):
    return [*module.buffers(), *(each for each in module.parameters() if not each.requires_grad)]


def last_metrics(**settings):
    simulation = monna.Simulation(monna.Trial(**settings))
    return [simulation.advance() for _ in range(simulation.trial.rounds)][-1]


@pytest.mark.parametrize("name", MODELS)
def test_each_peer_trains_as_a_module_of_its_own_would(name, either_path):
    module = MODELS[name]()
    trial = monna.Trial(model=registered(module), n=3, aggregator="mean", momentum=0, eval_every=2)
    simulation, data, peers = monna.Simulation(trial), trial.load_data(), [copy.deepcopy(module) for _ in range(3)]
    for round in range(5):
        simulation.advance()
        for node, peer in enumerate(peers):
            rows = simulation._nodes.batches.draw(node, round)
            peer.zero_grad()
            cross_entropy(peer(data.train_x[rows]), data.train_y[rows]).backward()
            torch.optim.SGD(peer.parameters(), 0.1).step()
        trained = [[each for each in peer.parameters() if each.requires_grad] for peer in peers]
        mean = torch.stack([parameters_to_vector(each) for each in trained]).mean(0).detach()
        for parameters in trained:
            nn.utils.vector_to_parameters(mean.clone(), parameters)
    assert_close(simulation.state_dict()["models"], mean.double().expand(3, -1))
    for node, peer in enumerate(peers):
        assert all(map(torch.equal, untrained(simulation.module(node)), untrained(peer)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_count_resumes_exactly_under_every_protocol(protocol):
    model = registered(MODELS["of the data"]())
    trial = trial_of(protocol, model=model, attack="label_flip", aggregator="median", eval_every=2)
    assert_resumes(trial, lengths=(2, 2))


@pytest.mark.parametrize("name", ["large", "generator"])
@pytest.mark.parametrize("protocol", ["dsgd", {"name": "fedavg", "local_steps": 1, "clients_per_round": 3}], ids=str)
def test_a_server_keeps_every_digit_that_its_clients_agree_on(protocol, name):
    module = MODELS[name]()
    simulation = monna.Simulation(monna.Trial(protocol=protocol, model=registered(module), n=7, aggregator="median"))
    simulation.run(5)
    for _ in range(5):
        module(torch.zeros(1, 64))
    assert simulation.module().memory == module.memory


def test_a_server_rounds_the_mean_of_its_clients_counts():
    monna.partition("uneven")(lambda labels, n, rng: np.split(np.arange(len(labels)), [25, 75, 175])[:3])
    trial = monna.Trial(protocol="fedavg", model=registered(MODELS["large"]()), n=3, partition="uneven")
    simulation = monna.Simulation(trial)
    simulation.step()
    assert simulation.module().memory == 2**62 + 1 + round((1 + 2 + 4) / 3)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script", "ignore:The .grad attribute")
def test_a_scripted_module_keeps_its_running_statistics():
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10))
    scripted, plain = (last_metrics(model=registered(each), rounds=3) for each in (torch.jit.script(module), module))
    assert scripted == pytest.approx(plain)


def test_a_checkpoint_without_a_count_that_nothing_reads_resumes():
    module = Remembering(torch.tensor(5), count, lambda memory: 1)
    straight, resumed = (monna.Simulation(monna.Trial(protocol="quafl", model=registered(module))) for _ in range(2))
    straight.run(2)
    state = straight.state_dict()
    resumed.load_state_dict(state | {"statistics": torch.zeros(1, 0), "client_statistics": torch.zeros(16, 0)})
    assert torch.equal(resumed.step().mixed, straight.step().mixed)


@pytest.mark.parametrize(
    ("constant", "persistent", "statistics"),
    [
        (torch.arange(10), True, 0),
        (torch.ones(10, dtype=torch.bool), True, 0),
        (torch.ones(10, dtype=torch.complex64), True, 0),
        (torch.full((10,), torch.nan), False, 0),
        (torch.eye(10).to_sparse(), False, 0),
        (torch.ones(10), True, 10),
    ],
    ids=["int64", "bool", "complex", "nan", "sparse", "real"],
)
def test_constant_buffers_keep_the_checkpoint_s_format(constant, persistent, statistics):
    module = Remembering(constant, keep, lambda memory: 1, persistent=persistent)
    simulation = monna.Simulation(monna.Trial(model=registered(module), n=2))
    simulation.run(2)
    saved = simulation.state_dict()["statistics"]
    assert saved.shape == (2, statistics)
    assert saved.dtype == torch.float32


def fill_once(module, x):
    if not hasattr(module, "is_filled"):
        module.is_filled = module.memory.fill_(2) is not None


def size_to_the_batch(module, x):
    if len(module.memory) != len(x):
        module.memory = torch.full((len(x), 1), 2)


@pytest.mark.parametrize("change", [fill_once, size_to_the_batch])
def test_a_cache_is_as_good_as_a_constant(change):
    torch.manual_seed(0)
    cached = Remembering(torch.zeros(1, 1, dtype=torch.int64), change, lambda memory: memory, scored=True)
    torch.manual_seed(0)
    constant = Remembering(torch.tensor(2), keep, lambda memory: memory)
    assert last_metrics(model=registered(cached), rounds=3) == last_metrics(model=registered(constant), rounds=3)


def grow(module, x):
    module.memory = torch.cat([module.memory, x.mean()[None]])


@pytest.mark.parametrize(
    "module",
    [
        Remembering(0, assign, lambda memory: 1 + memory / 1000),
        Remembering(0, assign, lambda memory: 1 + (memory > 30_000)),
        Remembering(torch.zeros(1), grow, len),
        Remembering(np.random.default_rng(0), keep, lambda rng: rng.random()),
    ],
    ids=["attribute", "attribute that matters later", "growing buffer", "generator"],
)
def test_memory_that_a_node_cannot_have_of_its_own_is_refused_at_plan_time(module):
    with pytest.raises(monna.SettingError, match=r"depend on its earlier calls.*register_buffer"):
        monna.Trial(model=registered(module)).check()


def test_a_count_that_nothing_reads_is_allowed():
    def metrics(change):
        torch.manual_seed(0)
        return last_metrics(model=registered(Remembering(0, change, lambda memory: 1)), rounds=2)

    assert metrics(assign) == metrics(keep)


def on_a_whole_batch(module, x):
    module.memory += len(x) == 25


def test_a_buffer_that_only_looked_constant_stops_the_trial():
    simulation = monna.Simulation(monna.Trial(model=registered(Remembering(torch.tensor(0), on_a_whole_batch))))
    with pytest.raises(ValueError, match=r"changed its buffer memory.*persistent buffer of floats"):
        simulation.step()


@pytest.mark.parametrize("mask", [torch.full((10,), 0.1), torch.tensor([1.0, -torch.inf])], ids=["real", "infinite"])
def test_a_constant_buffer_costs_no_epsilon(mask):
    model = registered(Remembering(mask, keep, lambda memory: memory[0]))
    assert monna.Trial(model=model, **PRIVATE).notes() == []
    assert last_metrics(model=model, **PRIVATE)["epsilon"] == last_metrics(**PRIVATE)["epsilon"]


@pytest.mark.parametrize(
    "module",
    [Remembering(torch.zeros(()), lambda m, x: m.memory.lerp_(x.mean(), 0.1)), MODELS["of the data"]()],
    ids=["running mean", "count"],
)
def test_a_buffer_that_changes_gives_no_epsilon(module):
    (note,) = monna.Trial(model=registered(module), **PRIVATE).notes()
    assert "buffers that training changes" in note
    assert "epsilon" not in last_metrics(model="mine", **PRIVATE)


def test_no_epsilon_is_claimed_for_a_buffer_that_only_looked_constant():
    with pytest.raises(ValueError, match=r"changed its buffer memory.*no ε holds"):
        last_metrics(model=registered(Remembering(torch.zeros(()), on_a_whole_batch)), **PRIVATE)


@pytest.mark.parametrize("protocol", ["monna", "dsgd", "fedavg"])
def test_weights_that_a_model_sets_from_its_data_do_not_escape_the_clipping(protocol):
    privacy = {"clip": 0.01, "noise_multiplier": 0}
    simulation = monna.Simulation(monna.Trial(protocol=protocol, model=registered(ActNorm()), n=2, privacy=privacy))
    start = simulation.state_dict()["models"]
    assert (simulation.step().mixed - start).norm(dim=1).max() < 0.0101
