"""The trials whose results are recorded, by name. Changing one means recording again: see `record.py`."""

from pathlib import Path

HERE = Path(__file__).parent
PLUGINS = [HERE / "plugins" / name for name in ("my_components.py", "documented.py", "upgraded.py")]

SHORT = {"dataset": "digits", "model": {"name": "mlp", "hidden": 4}, "n": 7, "lr": 0.3, "rounds": 6, "eval_every": 3}
SIGN_FLIP = {"f": 2, "attack": "sign_flip"}
ALIE = {"f": 2, "attack": {"name": "alie", "z": 1.2}}
LABEL_FLIP = {"f": 2, "attack": "label_flip"}
BATCH_NORM = {"model": "cnn_bn", "n": 4, "lr": 0.02, "batch_size": 4, "rounds": 2, "eval_every": 2}
# Blank pixels give digits equal gradients, between which rounding would choose. A table has none, and few parameters.
TABLE = {"dataset": {"name": "npz", "path": HERE / "table.npz"}}

BASES = {
    "monna": ({}, {"momentum": 0.5}),
    "dsgd": ({}, {"momentum": 0.5}),
    "fedavg": ({"local_steps": 2}, {}),
    "scaffold": ({"local_steps": 2}, {}),
    "adaptive_fedavg": ({"local_steps": 2, "server_lr": 0.2}, {}),
    "quafl": ({"local_steps": 2, "clients_per_round": 5}, {}),
    "fedbuff": ({"local_steps": 2, "buffer_size": 5}, {}),
}
RULES = [
    *("mean", "nna", "median", "trimmed_mean", "meamed", "krum", "multi_krum", "bulyan", "geometric_median"),
    *("medoid", "centered_clipping", "cge", "aksel", "mda", "smea", "caf"),
]


def named(name, **options):
    return {"name": name, **options}


def under(protocol, options=None, **settings):
    base_options, base_settings = BASES.get(protocol, ({}, {}))
    options = {key: value for key, value in (base_options | (options or {})).items() if value is not None}
    return SHORT | base_settings | {"protocol": named(protocol, **options)} | settings


def protocols():
    for name in BASES:
        robust = {} if name == "monna" else {"aggregator": "median"}
        yield f"{name}-honest", under(name)
        yield f"{name}-silent", under(name, f=2, attack="none")
        yield f"{name}-forger", under(name, **ALIE, **robust)
        yield f"{name}-label_flip", under(name, **LABEL_FLIP)
    for name in ("monna", "dsgd", "fedavg"):
        yield f"{name}-batch_norm", under(name, **BATCH_NORM, f=1, attack="label_flip")
    for name in ("quafl", "fedbuff"):
        seats = {"clients_per_round" if name == "quafl" else "buffer_size": 2}
        yield f"{name}-batch_norm", under(name, seats, **BATCH_NORM)
    for name in ("fedavg", "scaffold", "adaptive_fedavg"):
        yield f"{name}-sampled", under(name, {"clients_per_round": 4}, **ALIE, aggregator="median")
    only = {"clients_per_round": 2, "selection": named("attacker_share", after=1, round=3)}
    yield "fedavg-forgers_only", under("fedavg", only, **ALIE)
    yield "fedavg-poisoners_only", under("fedavg", only, **LABEL_FLIP)
    yield "scaffold-forgers_only", under("scaffold", only, **ALIE)
    yield "quafl-forgers_only", under("quafl", {"clients_per_round": 1}, **ALIE | {"f": 4})
    yield "fedbuff-forgers_only", under("fedbuff", {"buffer_size": 1}, **ALIE | {"f": 4})
    yield "monna-sampled", under("monna", {"reach": "sampled"}, **ALIE)
    yield "monna-mixing_rounds-forger", under("monna", {"mixing_rounds": 2}, **ALIE)
    yield "monna-mixing_rounds-label_flip", under("monna", {"mixing_rounds": 2}, **LABEL_FLIP)
    yield "monna-f_declared", under("monna", **SIGN_FLIP, f_declared=3)
    yield "monna-penalties", under("monna", weight_decay=0.01, norm_penalty=0.02)
    yield "dsgd-clip_norm", under("dsgd", weight_decay=0.01, clip_norm=0.3)
    yield "monna-linear", under("monna", **SIGN_FLIP, model="linear", validation=0, batch_size=10, rounds=7)
    # Not `cifar_cnn`, whose dropout draws other masks without the kernels.
    yield "dsgd-cnn", under("dsgd", **BATCH_NORM | {"model": "cnn", "n": 2, "rounds": 1})
    yield "monna-defaults", {"rounds": 3}
    uneven = {"partition": "dirichlet", "batch_size": 100}
    yield "fedavg-epochs", under("fedavg", {"local_steps": None, "local_epochs": 2}, **uneven, lr=0.1)
    yield "fedavg-prox", under("fedavg", {"prox_mu": 0.5, "client_momentum": 0.5, "weighting": "uniform"}, **uneven)
    yield "fedavg-time_limit", under("fedavg", {"slow_share": 0.3, "time_limit": 75}, rounds=20)
    yield "fedavg-assumed_bad", under("fedavg", {"assumed_bad": 3}, **SIGN_FLIP, aggregator="trimmed_mean")
    yield "adaptive_fedavg-fedsgd", under("adaptive_fedavg", lr=0)
    yield "quafl-slow", under("quafl", {"slow_share": 0.5, "waiting_time": 2, "server_weight": 0.4})
    stale = {"staleness_scaling": True, "slow_share": 0.3, "server_lr": 0.8}
    yield "fedbuff-staleness", under("fedbuff", stale)
    yield "fedbuff-staleness-forger", under("fedbuff", stale, **ALIE, aggregator="trimmed_mean")


def defences():
    for protocol in ("monna", "dsgd"):
        for rule in RULES:
            yield f"rule-{rule}-{protocol}", under(protocol, **ALIE, aggregator=rule, n=13 if rule == "bulyan" else 10)
        for step in ("nnm", "bucketing", named("clipping", radius=0.3), "arc"):
            name = step if isinstance(step, str) else step["name"]
            yield f"pre-{name}-{protocol}", under(protocol, **ALIE, pre_aggregators=[step], aggregator="median", n=11)
    yield "pre-chain", under("monna", **ALIE, pre_aggregators=["arc", "nnm"], aggregator="trimmed_mean", n=10)
    for rule in (
        named("nna", num_closest=3),
        named("multi_krum", m=3, neighbours=4),
        named("geometric_median", iterations=3, smoothing=0.1, start="zero"),
        named("centered_clipping", radius=0.1, iterations=3),
    ):
        yield f"rule-{rule['name']}-options", under("dsgd", **SIGN_FLIP, aggregator=rule)


def attacks():
    for name, attack in {
        "sign_flip": named("sign_flip", scale=0.9),
        "foe": named("foe", z=0.1),
        "foe-search": "foe",
        "alie-auto": named("alie", z="auto"),
        "alie-search": "alie",
        "alie-search_positive": named("alie", z="search_positive"),
        "coordinate": named("coordinate", z=0.05, index=3),
        "coordinate-search": "coordinate",
        "min_max": "min_max",
        "min_sum": "min_sum",
        "mimic": named("mimic", target=1),
        "gaussian": named("gaussian", std=0.1),
        "nan": "nan",
        "inf": "inf",
        "label_flip-targeted": named("label_flip", source=1, target=9),
        "label_flip-mapping": named("label_flip", mapping={0: 1, 1: 0, 5: 3}),
    }.items():
        # A robust rule would drop most forgeries, and so hide a change in them.
        rule = "nna" if "search" in name or name in ("nan", "inf") else "mean"
        yield f"attack-{name}", under("monna", f=2, attack=attack, aggregator=rule)
    yield "attack-alie-search-dsgd", under("dsgd", f=2, attack="alie", aggregator="krum", n=9)
    yield "attack-nan-median", under("dsgd", f=2, attack="nan", aggregator="median")
    yield "attack-nan-diverges", under("dsgd", f=2, attack="nan", aggregator="mean")


TOP_K = named("top_k", keep=0.3, error_feedback=True)
RAND_K = named("rand_k", keep=0.5, error_feedback=True)


def channels():
    for name, chain in {
        "linear": [named("linear", bits=3)],
        "linear-stochastic-hadamard": [named("linear", bits=4, stochastic=True, hadamard=True)],
        "cosine": [named("cosine", bits=4)],
        "cosine-stochastic": [named("cosine", bits=4, stochastic=True, clip_top=0.1)],
        "kmeans": [named("kmeans", bits=2, iterations=3)],
        "mixed": [named("mixed", bits=4, share=0.3)],
        "qsgd": [named("qsgd", bits=5)],
        "rand_k": [named("rand_k", keep=0.8)],
        "top_k": [named("top_k", keep=0.5)],
        "top_k-feedback-linear": [TOP_K, named("linear", bits=3)],
        "rand_k-feedback": [RAND_K],
    }.items():
        yield f"uplink-{name}", under("dsgd", **TABLE, **ALIE, uplink=chain)
        yield f"downlink-{name}", under("dsgd", **TABLE, downlink=chain)
    coarse, lattice = [named("linear", bits=4)], [named("lattice", bits=4, step=0.02)]
    for name in ("fedavg", "scaffold", "adaptive_fedavg", "quafl", "fedbuff"):
        yield f"codecs-{name}", under(name, **TABLE, **ALIE, uplink=[RAND_K], downlink=coarse)
    yield "codecs-scaffold-remembering", under("scaffold", {"clients_per_round": 4}, uplink=[RAND_K], downlink=[RAND_K])
    yield "codecs-monna-forger", under("monna", **TABLE, **ALIE, uplink=coarse)
    yield "codecs-monna-label_flip", under("monna", **TABLE, **LABEL_FLIP, uplink=coarse)
    yield "codecs-monna-feedback", under("monna", {"mixing_rounds": 2}, **LABEL_FLIP, uplink=[RAND_K])
    for name in ("monna", "fedavg", "fedbuff"):
        yield f"lattice-{name}", under(name, **TABLE, **SIGN_FLIP, uplink=lattice)
    yield "lattice-monna-label_flip", under("monna", **TABLE, **LABEL_FLIP, uplink=lattice)
    yield "lattice-quafl", under("quafl", **TABLE, **ALIE, uplink=lattice, downlink=lattice)

    noise = {"clip": 0.2, "noise_multiplier": 0.1}
    for name in ("monna", "dsgd", "fedavg", "scaffold", "adaptive_fedavg"):
        yield f"privacy-{name}", under(name, **ALIE, privacy=noise)
    sampled, budget = {"clients_per_round": 4, "weighting": "uniform"}, {"clip": 0.05, "epsilon": 20}
    yield "privacy-server", under("fedavg", sampled, privacy={"clip": 0.1, "noise_multiplier": 2, "where": "server"})
    yield "privacy-both", under("dsgd", privacy=noise | {"where": "both"})
    yield "privacy-epsilon", under("dsgd", privacy=budget | {"delta": 1e-3})


PLATEAU = named("plateau", window=2, patience=1, cooldown=1, factor=0.5, min_delta=0.5, min_lr=0.05)


def training():
    for schedule in (
        named("inverse_time", every=2),
        named("step", every=2, factor=0.5, min_lr=0.1),
        named("milestones", at=[1, 4], factor=0.5),
        PLATEAU,
    ):
        yield f"schedule-{schedule['name']}", under("monna", lr_schedule=schedule, eval_every=2)
    for selection in (
        named("attackers_from", round=3),
        named("attackers_until", round=3),
        named("attacker_share", before=0.2, after=0.6, round=3),
    ):
        options = {"clients_per_round": 3, "selection": selection}
        yield f"selection-{selection['name']}", under("fedavg", options, **LABEL_FLIP | {"f": 3})
    for optimizer in (named("sgd", momentum=0.5), named("adam", tau=0.01), named("yogi", tau=0.01), named("adagrad")):
        options = {"server_optimizer": optimizer, "server_lr": 1 if optimizer["name"] == "sgd" else 0.03}
        yield f"optimizer-{optimizer['name']}", under("fedavg", options)
    for partition in (named("dirichlet", alpha=0.3), named("shards", classes_per_node=3), named("similarity")):
        yield f"partition-{partition['name']}", under("monna", partition=partition)


def checkpointed():
    """One for each protocol, with as many kinds of state as it can have."""
    adam = {"clients_per_round": 5, "server_optimizer": named("adam", tau=0.01), "server_lr": 0.03}
    remembering = {"uplink": [RAND_K], "downlink": [RAND_K]}
    yield "resumed-monna", under("monna", **LABEL_FLIP, uplink=[RAND_K], lr_schedule=PLATEAU)
    yield "resumed-dsgd", under("dsgd", **ALIE, **remembering, aggregator=named("centered_clipping", radius=0.2))
    yield "resumed-fedavg", under("fedavg", adam, **ALIE, **remembering, aggregator="median")
    yield "resumed-scaffold", under("scaffold", {"clients_per_round": 5}, **LABEL_FLIP, uplink=[RAND_K])
    yield "resumed-adaptive_fedavg", under("adaptive_fedavg", {"server_schedule": PLATEAU}, **ALIE, lr_schedule=PLATEAU)
    yield "resumed-quafl", under("quafl", {"slow_share": 0.3}, **ALIE, aggregator="median")
    yield "resumed-fedbuff", under("fedbuff", {"slow_share": 0.3, "staleness_scaling": True}, **ALIE, uplink=[RAND_K])


def plugged_in():
    example = {"dataset": "blobs", "model": named("tanh_mlp", width=8), "partition": "round_robin"}
    example |= {"n": 10, "f": 2, "attack": "shrink"}
    ours = {"aggregator": named("inner_mean", power=1), "pre_aggregators": ["clamp"]}
    yield "example-ours", under("monna", **example, **ours)
    yield "example-one_bit", under("dsgd", **example, aggregator="inner_mean", uplink=["sign"])
    yield "example-alone", under("solo", {"steps": 2}, **example)
    for protocol in ("monna", "dsgd"):
        for rule in (
            *("midrange", "pulled", "overwriting", "their_median", "noisy_mean", "by_descent", "revised"),
            *("nearest_half", "soft_medoid", "short_ones"),
        ):
            yield f"rule-{rule}-{protocol}", under(protocol, **ALIE, aggregator=rule)
        for step in ("without_longest", "towards_pivot", "smoothed", "to_mean_norm", "with_mean"):
            settings = under(protocol, **ALIE, pre_aggregators=[step], aggregator="trimmed_mean", n=9)
            yield f"pre-{step}-{protocol}", settings
        for attack in ("spread", "fan", "random_draws", named("rotate_labels", by=3)):
            name = attack if isinstance(attack, str) else attack["name"]
            yield f"attack-{name}-{protocol}", under(protocol, f=2, attack=attack)
    yield "rule-options", under("fedavg", **ALIE, aggregator=named("pulled", share=0.5, centre="mean", clip=True))
    yield "rule-own_first", under("monna", **ALIE, aggregator="half_own")
    yield "rule-path", under("dsgd", **ALIE, aggregator=named("shrunk", path=HERE / "table.npz"))
    yield "rule-searched-plain", under("dsgd", f=2, attack="alie", aggregator="inner_mean")
    yield "rule-searched-batched", under("monna", f=2, attack="alie", aggregator="nearest_half")
    chain = ["smoothed", "without_longest", "nnm"]
    yield "pre-chain", under("monna", **ALIE, pre_aggregators=chain, aggregator="soft_medoid", n=9)
    yield "attack-strongest", under("monna", f=2, attack="searching")
    yield "attack-strongest-one_sign", under("monna", f=2, attack=named("searching", either_sign=False))
    yield "attack-fan-sampled", under("fedavg", {"clients_per_round": 5}, f=3, attack="fan")
    yield "codec-memory", under("fedavg", {"clients_per_round": 5}, **ALIE, uplink=["lagging"], downlink=["lagging"])
    yield "codec-key", under("monna", **ALIE, uplink=[named("dithered", std=0.02)])
    yield "codec-onward", under("dsgd", **ALIE, uplink=["even_entries", "dithered"])
    yield "codec-onward-built_in", under("dsgd", **TABLE, uplink=["even_entries", named("linear", bits=3)])
    yield "model-frozen", under("monna", **ALIE, model="half_frozen")
    yield "model-buffers", under("fedavg", model="normed", lr=0.1)
    yield "model-unbatchable", under("dsgd", model="branching")
    yield "dataset-datasets", under("monna", dataset=named("stripes", size=210))
    yield "dataset-data", under("monna", dataset=named("from_file", path=HERE / "table.npz"))
    yield "partition", under("fedavg", partition=named("growing", power=1.5))
    yield "protocol-averaging", under("averaging", {"every": 2}, weight_decay=0.01)


def upgraded():
    yield "mail-forger", under("all_to_all", **ALIE, aggregator="trimmed_mean")
    yield "mail-label_flip", under("all_to_all", **LABEL_FLIP, aggregator="nna", uplink=[RAND_K])
    yield "mail-searched", under("all_to_all", f=2, attack="alie", aggregator="nna")
    yield "mailbox-forger", under("plain_server", **ALIE, aggregator=named("centered_clipping", radius=0.2))
    yield "mailbox-label_flip", under("plain_server", **LABEL_FLIP, aggregator="median", uplink=[RAND_K])
    yield "ring-forger", under("ring", **ALIE, aggregator="median", momentum=0.5, n=9)
    yield "ring-label_flip", under("ring", {"mixing_rounds": 2}, **LABEL_FLIP, momentum=0.5, n=9, uplink=[RAND_K])


SEEDS = {"rule-bulyan-monna": 1}
"""For the cases in which rounding decides something at seed 0."""


def _seeded(cases):
    return {name: settings | ({"seed": SEEDS[name]} if name in SEEDS else {}) for name, settings in cases}


CHECKPOINTED = _seeded(checkpointed())
CHECKPOINT_ROUND = 3
BUILT_IN = _seeded([*protocols(), *defences(), *attacks(), *channels(), *training()]) | CHECKPOINTED
PLUGGED_IN = _seeded((f"plugin-{name}", settings) for name, settings in plugged_in())
UPGRADED = {f"plugin-{name}": settings for name, settings in upgraded()}
