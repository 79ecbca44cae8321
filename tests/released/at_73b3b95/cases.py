"""The trials of 73b3b95 that are recorded: what it added to f525db2. They are written as its users wrote them."""

from pathlib import Path

import monna
from tests.released.cases import ALIE, LABEL_FLIP, PLATEAU, RAND_K, SIGN_FLIP, TABLE, named, under

HERE = Path(__file__).parent
PLUGINS = sorted((HERE / "plugins").glob("*.py"))

BACKDOOR = named("backdoor", size=2, target=7)
WARDS = named("csv", path=HERE / "wards.csv", label="outcome", client="hospital")
ON_UPDATES = ("dnc", "sign_guard", "flame", "fltrust", "foolsgold", "rlr")
FOR_GRAPHS = ("cs_plus", "gts", "clipped_gossip", "ios", "balance")


def gossip(options=None, **settings):
    return under("gossip", options, **{"momentum": 0.5, "n": 9} | settings)


def protocols():
    yield "learn-forger", under("learn", **ALIE)
    yield "learn-label_flip", under("learn", **LABEL_FLIP)
    yield "monna-fixed", under("monna", {"reach": "fixed"}, **ALIE)
    yield "monna-deal_among", under("monna", **SIGN_FLIP, deal_among="honest")
    yield "gossip-honest", gossip()
    yield "gossip-placed", gossip({"attackers": "placed", "weights": "unit"}, **ALIE)
    yield "gossip-dropout", gossip({"dropout": 0.2, "mixing_rounds": 2, "b": 0.15}, **ALIE)
    for topology in ("ring", "torus", named("two_worlds", bridges=2), "erdos_renyi", named("geometric", radius=0.7)):
        name = topology if isinstance(topology, str) else topology["name"]
        yield f"topology-{name}", gossip(topology=topology, n=13, f=1, attack=ALIE["attack"], aggregator="gts")
    yield "topology-edges", gossip(topology=named("edges", path=HERE / "links.txt"), n=6, f=1, attack="sign_flip")


def defences():
    for rule in ON_UPDATES:
        for protocol in ("monna", "dsgd"):
            yield f"rule-{rule}-{protocol}", under(protocol, **ALIE, aggregator=rule, trusted=50)
    for rule in FOR_GRAPHS:
        yield f"rule-{rule}", gossip(**ALIE, aggregator=rule)


def attacks():
    for name, attack in {
        "ascent-fixed": named("ascent", z=0.5, knowledge="own"),
        "poisoned_fl": named("poisoned_fl", every=2),
        "rop-fixed": named("rop", z=0.2),
        "fang": "fang",
        "sybil": named("sybil", scale=1, decoy=1),
        "aligned": "aligned",
        "backdoor": BACKDOOR,
        "backdoor-shaped": BACKDOOR | {"boost": 2, "split": True, "source": 1, "start": 1, "stop": 4},
    }.items():
        yield f"attack-{name}", under("dsgd", f=2, attack=attack, trusted=50)
    yield "attack-backdoor-search", under("fedavg", f=2, attack=BACKDOOR | {"boost": "search"}, aggregator="median")
    for aim in ("direction", "loss"):
        yield f"attack-alie-{aim}", under("monna", f=2, attack=named("alie", aim=aim))
    for name in ("dissensus", "spectral"):
        ring = {"topology": named("two_worlds", bridges=2), "n": 9, "f": 1}
        yield f"attack-{name}", gossip(**ring, attack=named(name, z=0.5))


def old_defaults():
    """Each names a component whose default has changed since."""
    coarse = [named("rand_k", keep=0.5)]
    yield "default-alie", under("monna", f=2, attack="alie", aggregator="trimmed_mean", n=9)
    yield "default-alie-codec", under("dsgd", **TABLE, f=2, attack="alie", aggregator="multi_krum", uplink=coarse)
    yield "default-foe-random", under("dsgd", f=1, attack="foe", pre_aggregators=["bucketing"], aggregator="cge", n=9)
    yield "default-centered_clipping", under("dsgd", **SIGN_FLIP, aggregator="centered_clipping")
    yield "default-clipping", under("monna", **SIGN_FLIP, pre_aggregators=["clipping"])
    yield "default-fedbuff", under("fedbuff", **SIGN_FLIP, aggregator="trimmed_mean")


def suite():
    for place, attack in enumerate(monna.SUITES["suite_1"]):
        yield f"suite_1-{place}", under("monna", f=2, attack=attack, rounds=3)


def data():
    yield "csv", under("fedavg", dataset=WARDS, n=6, lr=0.1)
    yield "least_squares", under("dsgd", dataset="least_squares", model="linear", lr=0.05, **SIGN_FLIP)
    yield "augmentation", under("dsgd", augmentation=[named("crop", margin=1)])
    yield "small_cnn", under("dsgd", model="small_cnn", n=2, lr=0.02, batch_size=4, rounds=1)


def checkpointed():
    """Each component that keeps a state."""
    smoothed, shadowed = (named("ascent", z=0.5, **option) for option in ({"smoothing": 0.9}, {"shadow": 0.1}))
    yield "resumed-gossip", gossip({"dropout": 0.1}, f=2, attack=smoothed, uplink=[RAND_K])
    yield "resumed-learn", under("learn", f=2, attack=shadowed, lr_schedule=PLATEAU)
    yield "resumed-foolsgold", under("monna", f=2, attack=named("sybil", scale=1), aggregator="foolsgold")
    yield "resumed-fltrust", under("dsgd", f=2, attack=named("poisoned_fl", every=2), aggregator="fltrust", trusted=50)
    yield "resumed-backdoor", under("fedavg", f=2, attack=BACKDOOR, aggregator="dnc")
    yield (
        "resumed-plugins",
        under("dsgd", f=2, attack=named("sleeper", patience=2), aggregator="reputation", trusted=50),
    )
    yield "resumed-gradient_tracking", under("gradient_tracking", **ALIE, lr=0.1)


SEEDS = {}
"""For the cases in which rounding decides something at seed 0."""


def _seeded(cases):
    return {name: settings | ({"seed": SEEDS[name]} if name in SEEDS else {}) for name, settings in cases}


CHECKPOINTED = _seeded(checkpointed())
TRIALS = _seeded([*protocols(), *defences(), *attacks(), *old_defaults(), *suite(), *data()]) | CHECKPOINTED
