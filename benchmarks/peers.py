"""The same rounds in krum, in ByzFL and in a plain torch loop, on tensors in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import monna
from benchmarks.measuring import cpu_ms, median_ms


def krum_ms(model: str, n: int, f: int, rule: str) -> float:
    return median_ms(_krum_round(model, n, f, rule))


def in_turns_with_krum(settings: dict[str, Any]) -> list[list[float]]:
    """For each of 15 turns, the CPU ms of krum's round and of the simulator's."""
    trial = monna.Trial(**settings)
    theirs = _krum_round(trial.model.name, trial.n, trial.f, trial.aggregator.name)
    rounds = theirs, partial(monna.Simulation(trial).run, 1)
    for one_round in rounds:
        one_round()
    return [[cpu_ms(one_round) for one_round in rounds] for _ in range(15)]


def _krum_round(model: str, n: int, f: int, rule: str) -> Callable[[], object]:
    from krum.primitives.aggregators.multikrum import MultiKrum
    from krum.primitives.aggregators.trimmed_mean import TrimmedMean
    from krum.primitives.attacks.sign_flip import SignFlipAttack
    from krum.primitives.models import Model
    from krum.simulations.decentralised.monna_icml_2023 import MonnaSimulation

    rules = {
        "nna": {},
        "multi_krum": {"aggregator": MultiKrum, "aggregator_kwargs": {"n": n - f, "f": f, "m": n - 2 * f}},
        "trimmed_mean": {"aggregator": TrimmedMean, "aggregator_kwargs": {"f": f}},
    }
    shards = _shards(n)
    simulation = MonnaSimulation(
        model=Model(_module(model)),
        train_datasets=shards,
        train_batch_size=25,
        test_set=shards[0],
        test_batch_size=1000,
        loss_fn=nn.CrossEntropyLoss(),
        n=n,
        f=f,
        learning_rate=0.1,
        attack=SignFlipAttack,
        seed=0,
        **rules[rule],
    )
    return simulation.step


def byzfl_ms(n: int, f: int, attack: str) -> float:
    import byzfl

    shared = {"model_name": "fc_mnist", "device": "cpu"}
    local = {"loss_name": "NLLLoss", "LabelFlipping": False, "nb_labels": 10, "store_per_client_metrics": False}
    loaders = [DataLoader(shard, batch_size=25, shuffle=True) for shard in _shards(n)[: n - f]]
    clients = [byzfl.Client(shared | local | {"momentum": 0.99, "training_dataloader": one}) for one in loaders]
    defence = {
        "aggregator_info": {"name": "TrMean", "parameters": {"f": f}},
        "pre_agg_list": [{"name": "NNM", "parameters": {"f": f}}],
    }
    optimizer = {"optimizer_name": "SGD", "learning_rate": 0.1, "weight_decay": 0.0, "learning_rate_decay": 1.0}
    server = byzfl.Server(shared | optimizer | defence | {"milestones": [], "test_loader": loaders[0]})
    attacker = byzfl.ByzantineClient({"name": attack, "f": f, "parameters": defence | {"f": f}})

    def one_round() -> None:
        model = server.get_dict_parameters()
        for client in clients:
            client.set_model_state(model)
            client.compute_gradients()
        honest = [client.get_flat_gradients_with_momentum() for client in clients]
        server.update_model_with_gradients(honest + attacker.apply_attack(honest))

    return median_ms(one_round, warm_up=1)


def sequential_fedavg_ms(model: str, n: int, seats: int) -> float:
    """One local epoch at batch 10, client after client, with batches sliced from tensors."""
    shards, module = _shards(n), _module(model)
    server = {name: tensor.clone() for name, tensor in module.state_dict().items()}

    def one_round() -> None:
        total = {name: torch.zeros_like(tensor, dtype=torch.float32) for name, tensor in server.items()}
        for client in torch.randperm(n)[:seats]:
            module.load_state_dict(server)
            optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
            x, y = shards[client].tensors
            for rows in torch.randperm(len(y)).split(10):
                optimizer.zero_grad()
                nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
                optimizer.step()
            for name, tensor in module.state_dict().items():
                total[name] += tensor / seats
        server.update(total)

    return median_ms(one_round, warm_up=1)


def _shards(n: int) -> list[TensorDataset]:
    """Of the same size as the simulator's, which holds a tenth out."""
    data = monna.Trial(dataset="fashion_mnist").load_data()
    rows = torch.randperm(len(data.train_y), generator=torch.Generator().manual_seed(0))[: len(data.train_y) * 9 // 10]
    return [TensorDataset(data.train_x[part], data.train_y[part]) for part in rows.tensor_split(n)]


def _module(name: str) -> nn.Module:
    return monna.Trial(model=name).model((1, 28, 28), 10)
