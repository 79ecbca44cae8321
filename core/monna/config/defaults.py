"""The defaults that ids are hashed against. They are frozen, so that a default elsewhere is free to change.

An id leaves out what equals its value here. A trial that takes a changed default therefore gets a new id, and one that
spells the old value out keeps its old id. Never edit a value. Add each new setting or option, with the value that gives
the behaviour from before it existed.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from monna.config import registry
from monna.config.registry import Entry, nested, nested_list

SETTINGS: Mapping[str, Any] = {
    "deal_among": "all",
    "topology": None,
    "augmentation": [],
    "n": 16,
    "f": 0,
    "availability": None,
    "pre_aggregators": [],
    "lr": 0.1,
    "momentum": 0.99,
    "weight_decay": 0.0,
    "norm_penalty": 0.0,
    "clip_norm": None,
    "batch_size": 25,
    "uplink": [],
    "downlink": [],
    "privacy": None,
    "validation": 0.1,
    "trusted": 0,
    "eval_every": 50,
    "seed": 0,
}

COMPONENTS: Mapping[str, str] = {
    "protocol": "monna",
    "dataset": "digits",
    "model": "mlp",
    "task": "classification",
    "partition": "iid",
    "byzantine": "last",
    "attack": "none",
    "aggregator": "mean",
    "lr_schedule": "constant",
}
"""The settings that always hold one component."""

IMPLIED: Mapping[tuple[str, str], Mapping[str, str]] = {
    ("protocol", "adaptive_fedavg"): {"lr_schedule": "plateau"},
    ("protocol", "gossip"): {"topology": "complete", "aggregator": "cs_plus"},
    ("protocol", "learn"): {"aggregator": "trimmed_mean"},
    ("protocol", "monna"): {"aggregator": "nna"},
    ("dataset", "least_squares"): {"task": "regression", "model": "linear", "partition": "natural"},
}
"""The components that a protocol or a data set puts in the place of those."""

_CLOCKED = {
    "assumed_bad": None,
    "slow_share": 0.0,
    "interaction_time": 1.0,
    "time_limit": None,
    "client_optimizer": nested(registry.client_optimizer, "sgd"),
}
_FEDERATED = {
    **_CLOCKED,
    "clients_per_round": None,
    "selection": nested(registry.selection, "uniform"),
    "local_epochs": 1,
    "local_steps": None,
    "client_momentum": 0.0,
    "server_optimizer": nested(registry.server_optimizer, "sgd"),
    "server_lr": 1.0,
}
_BACKDOOR = {
    "trigger": "square",
    "size": 3,
    "row": 0,
    "column": 0,
    "path": None,
    "phrase": None,
    "target": 0,
    "source": None,
    "share": 0.5,
    "split": False,
    "boost": 1.0,
    "mask": 1.0,
    "start": 0,
    "stop": None,
}

OPTIONS: Mapping[str, Mapping[str, Mapping[str, Any]]] = {
    "protocol": {
        "adaptive_fedavg": {**_FEDERATED, "server_schedule": nested(registry.lr_schedule, "plateau", factor=0.9)},
        "fedavg": {**_FEDERATED, "weighting": "examples", "prox_mu": 0.0},
        "fedbuff": {
            **_CLOCKED,
            "buffer_size": 10,
            "local_steps": 5,
            "server_lr": 1.0,
            "staleness_scaling": False,
            "attacker_seats": "in_turn",
        },
        "gossip": {"attackers": "attached", "weights": "metropolis", "dropout": 0.0, "b": None, "mixing_rounds": 1},
        "learn": {"reach": "all"},
        "monna": {"reach": "all", "mixing_rounds": 1},
        "quafl": {**_CLOCKED, "clients_per_round": None, "local_steps": 5, "waiting_time": 4.0, "server_weight": None},
        "scaffold": _FEDERATED,
    },
    "topology": {
        "edges": {"header": None, "encoding": "utf-8"},
        "erdos_renyi": {"p": 0.5, "seed": None},
        "geometric": {"radius": 0.5, "seed": None},
        "torus": {"rows": None},
        "two_worlds": {"bridges": 1},
    },
    "dataset": {
        "cifar10": {"augment": False},
        "cifar100": {"augment": False},
        "csv": {
            "header": None,
            "missing": None,
            "client": None,
            "test_path": None,
            "test_share": 0.2,
            "features": None,
            "categorical": (),
            "encoding": "utf-8-sig",
            "decimal": None,
        },
        "digits": {"augment": False},
        "fashion_mnist": {"augment": False},
        "image_folder": {"test_path": None, "test_share": 0.2, "size": None, "augment": False},
        "least_squares": {"dimension": 10, "examples": 100, "heterogeneity": 0.0, "noise": 0.1},
        "mnist": {"augment": False},
        "npz": {"standardise": True, "augment": False},
        "sst2": {"path": None, "test_path": None, "max_length": 128, "tokenizer": None, "quoted": None},
        "text": {
            "text": "text",
            "label": None,
            "client": None,
            "test_path": None,
            "test_share": 0.2,
            "max_length": 128,
            "tokenizer": None,
            "categorical": (),
            "missing": None,
            "encoding": "utf-8-sig",
            "separator": None,
            "quoted": None,
        },
    },
    "model": {
        "mlp": {"hidden": 100},
        "mlp_norm": {"hidden": 100, "norm": "batch"},
        "pretrained": {"lora": None, "lora_alpha": 8.0, "lora_targets": None, "freeze_a": False, "dropout": None},
    },
    "partition": {
        "dirichlet": {"alpha": 1.0},
        "shards": {"classes_per_node": 2},
        "similarity": {"gamma": 0.1},
    },
    "augmentation": {
        "crop": {"margin": 4, "flip": True},
    },
    "aggregator": {
        "balance": {"gamma": 0.3, "kappa": 1.0, "alpha": 0.5, "horizon": 100},
        "centered_clipping": {"radius": 100.0, "iterations": 1},
        "dnc": {"coordinates": 10000, "iterations": 1},
        "fl_detector": {"rule": nested(registry.aggregator, "median"), "window": 10, "most": 0.5},
        "flame": {"noise": 0.001},
        "gas": {"rule": nested(registry.aggregator, "median"), "groups": 10},
        "geometric_median": {"iterations": None, "smoothing": None, "start": "medoid"},
        "krum": {"neighbours": None},
        "lasa": {"sparsity": 0.3, "norm_radius": 1.0, "sign_radius": 1.0},
        "multi_krum": {"m": None, "neighbours": None},
        "nna": {"num_closest": None},
        "rlr": {"threshold": None},
        "sign_guard": {"share": 0.1},
        "sign_majority": {"step": 0.03},
        "zeno": {"rho": None, "batch_size": 32},
    },
    "pre_aggregator": {
        "bucketing": {"size": 2},
        "clipping": {"radius": 2.0},
    },
    "attack": {
        "alie": {"z": "search", "aim": "distance"},
        "aligned": {"cosine": 0.5},
        "ascent": {
            "direction": "gradient",
            "smoothing": 0.0,
            "shadow": 0.0,
            "shadow_lr": 0.05,
            "knowledge": "all",
            "batch_size": 256,
            "apart": False,
            "z": "search",
        },
        "backdoor": _BACKDOOR,
        "coordinate": {"z": "search", "index": -1, "aim": "distance"},
        "dissensus": {"z": "search"},
        "fang": {"against": "trimmed_mean"},
        "foe": {"z": "search", "aim": "distance"},
        "gaussian": {"std": 1.0},
        "intermittent": {"attack": nested(registry.attack, "alie"), "start": 0, "active": 1, "idle": 0, "stop": None},
        "label_flip": {"source": None, "target": None, "mapping": None},
        "learnt_trigger": {
            **_BACKDOOR,
            "boost": "search",
            "steps": 3,
            "step_size": 0.05,
            "batch_size": 128,
            "train_honestly": False,
        },
        "mimic": {"target": 0},
        "mixed": {"attacks": nested_list(registry.attack)},
        "planned": {"shrink": 0.3, "smoothing": 0.9, "batch_size": 128, "apart": False, "horizon": 16, "steps": 2},
        "poisoned_fl": {"factor": 8.0, "every": 50},
        "rop": {"z": "search"},
        "sign_flip": {"scale": 1.0},
        "spectral": {"z": "search"},
        "steady": {"shrink": 0.3, "smoothing": 0.9, "batch_size": 128, "strike": 0.35, "z": 1.3, "pace": 0.07},
        "swell": {"shrink": 0.3, "smoothing": 0.9, "batch_size": 128, "apart": False, "strike": 0.15},
        "sybil": {"scale": 10.0, "decoy": 10.0},
        "through_defence": {"steps": 3},
    },
    "lr_schedule": {
        "cosine": {"warmup": 0, "min_lr": 0.0},
        "inverse_time": {"every": 50},
        "milestones": {"factor": 0.1},
        "plateau": {"window": 100, "patience": 100, "cooldown": 100, "factor": 0.1, "min_delta": 0.0001, "min_lr": 0.0},
        "step": {"every": 100, "factor": 0.1, "min_lr": 0.0},
    },
    "selection": {
        "attacker_share": {"before": 0.0, "round": 0},
    },
    "availability": {
        "joining": {"attackers": "always", "first": 0.5, "until": 50, "stay": None},
        "random": {"attackers": "always", "share": 0.7},
    },
    "client_optimizer": {
        "adam": {"beta1": 0.9, "beta2": 0.999, "eps": 1e-08},
        "adamw": {"beta1": 0.9, "beta2": 0.999, "eps": 1e-08, "weight_decay": 0.01},
    },
    "server_optimizer": {
        "adagrad": {"beta1": 0.0, "tau": 0.001},
        "adam": {"beta1": 0.9, "tau": 0.001, "beta2": 0.99},
        "sgd": {"momentum": 0.0},
        "yogi": {"beta1": 0.9, "tau": 0.001, "beta2": 0.99},
    },
    "codec": {
        "cosine": {"bits": 8, "clip_top": 0.01, "stochastic": False},
        "kmeans": {"bits": 4, "iterations": 10},
        "lattice": {"bits": 8, "step": 0.001},
        "linear": {"bits": 8, "stochastic": False, "hadamard": False},
        "mixed": {"bits": 8, "bits_low": 2, "share": 0.1},
        "qsgd": {"bits": 8},
        "rand_k": {"keep": 0.1, "error_feedback": False},
        "top_k": {"keep": 0.1, "error_feedback": False},
    },
    "privacy": {
        "gaussian": {"noise_multiplier": None, "epsilon": None, "delta": 1e-05, "where": "client"},
    },
}


def of_trial(protocol: Entry, dataset: Entry) -> dict[str, Any]:
    """Each setting's frozen default under this protocol and data set, as an identity would hold it."""
    names = {**COMPONENTS, **_implied_by(dataset), **_implied_by(protocol)}
    return {**SETTINGS, **{key: {"name": name} for key, name in names.items()}}


@lru_cache(maxsize=512)
def options_of(entry: Entry) -> Mapping[str, Any]:
    """The frozen default of each of a component's options.

    A plug-in's own defaults need no freezing, since its text counts in the id. Those that it inherits do.
    """
    present = _present_options(entry)
    if not (built_in := _built_in_behind(entry)):
        return present
    frozen, offered = OPTIONS.get(built_in.kind, {}).get(built_in.name, {}), _present_options(built_in)
    inherited = [key for key in frozen.keys() & present.keys() if present[key] == offered[key]]
    return present | {key: frozen[key] for key in inherited}


@lru_cache(maxsize=512)
def _implied_by(entry: Entry) -> Mapping[str, str]:
    """The components that a protocol or a data set implies. A plug-in's own need no freezing either."""
    present, built_in = _present_implied(entry), _built_in_behind(entry)
    if built_in and present == _present_implied(built_in):
        return IMPLIED.get((built_in.kind, built_in.name), {})
    return present


def _present_options(entry: Entry) -> dict[str, Any]:
    return {key: option.default for key, option in entry.schema.model_fields.items()}


def _present_implied(entry: Entry) -> Mapping[str, str]:
    return getattr(entry.target if entry.kind == "protocol" else entry.spec, "defaults", {})


def _built_in_behind(entry: Entry) -> Entry | None:
    """The built-in that it is, or is a subclass of."""
    built_ins = {each.target: each for each in registry.KINDS[entry.kind].built_ins.values()}
    lineage = entry.target.__mro__ if isinstance(entry.target, type) else (entry.target,)
    return next((built_ins[each] for each in lineage if each in built_ins), None)
