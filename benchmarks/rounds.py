"""The simulator's speed and memory, beside its peers. Name tables as arguments to print only those."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch

import monna
from benchmarks import ours, peers
from benchmarks.measuring import apart, print_table

Rows = Iterator[list[object]]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
MONNA = [
    ("mlp", 26, 5, "nna", 10, 20),
    ("mlp", 100, 20, "nna", 18, 30),
    ("mlp", 26, 5, "multi_krum", 30, 80),
    ("mlp", 26, 5, "trimmed_mean", 7, 20),
    ("cnn", 26, 5, "nna", 3.3, 8),
]
DSGD = [("sign_flip", "SignFlipping", 5, 10), ("alie", "Optimal_ALittleIsEnough", 20, 80)]
CODECS = ["linear", "qsgd", "lattice", "rand_k", "top_k", "cosine", "kmeans", "mixed"]


def beside_peers() -> Rows:
    yield ["Work", "Device", "Peer", "Peer ms", "ms", "Ratio", "Floor", "Goal", "Gradients", "Attack", "Mixing"]
    for model, n, f, rule, *targets in MONNA:
        peer = partial(apart, peers.krum_ms, model, n, f, rule, tuned=True)
        settings = {"model": model, "n": n, "f": f, "aggregator": rule}
        yield from _compared(f"`monna`, `{model}`, n {n}, f {f}, `{rule}`", settings, "krum", peer, targets)
    for attack, theirs, *targets in DSGD:
        peer = partial(apart, peers.byzfl_ms, 26, 5, theirs, tuned=True)
        defence = {"pre_aggregators": ["nnm"], "aggregator": "trimmed_mean"}
        settings = {"protocol": "dsgd", "n": 26, "f": 5, "attack": attack} | defence
        yield from _compared(f"`dsgd`, `nnm` + `trimmed_mean`, `{attack}`", settings, "ByzFL", peer, targets)


def scaling() -> Rows:
    yield ["Rule", "Device", "n", "ms", "Peak MB", "Times the (n, d) matrix"]
    for device in DEVICES:
        for rule in ("nna", "multi_krum", "trimmed_mean"):
            for n in (26, 100, 260, 1000):
                used = apart(ours.peak_memory, {"n": n, "f": n // 5, "aggregator": rule}, device)
                matrices = used["peak"] / (n * used["row"])
                yield [f"`{rule}`", device, n, f"{used['ms']:.0f}", f"{used['peak'] / 1e6:.0f}", f"{matrices:.1f}"]


def search() -> Rows:
    yield ["Rule", "Attack", "ms", "Peak MB"]
    for rule in ("nna", "trimmed_mean", "plain_function"):
        for attack in ("sign_flip", "alie", "ascent", {"name": "ascent", "apart": True}):
            used = apart(ours.peak_memory, {"n": 26, "f": 5, "aggregator": rule, "attack": attack})
            label = f"`{attack}`" if isinstance(attack, str) else "`ascent`, `apart`"
            yield [f"`{rule}`", label, f"{used['ms']:.0f}", f"{used['peak'] / 1e6:.0f}"]


def fedavg() -> Rows:
    yield ["Work", "Device", "Peer", "Peer ms", "ms", "Ratio", "Floor"]
    for model, n, seats, floor in (("mlp", 100, 100, 3), ("cnn_bn", 1000, 100, 1.3)):
        peer = partial(apart, peers.sequential_fedavg_ms, model, n, seats, tuned=True)
        work = f"`fedavg`, `{model}`, {seats} of {n} clients"
        for row in _compared(work, _fedavg(n, seats) | {"model": model}, "plain loop", peer, [floor]):
            yield row[:7]


def idle_clients() -> Rows:
    yield ["Clients, 10 a round", "Peak MB", "Checkpoint bytes"]
    for n in (10, 100, 1000):
        used = apart(ours.peak_memory, _fedavg(n, 10))
        yield [n, f"{used['peak'] / 1e6:.0f}", used["state"]]


def codecs() -> Rows:
    yield ["Uplink", "Round ms", "Codec ms", "Added to the round"]
    for codec in [*CODECS, {"name": "linear", "stochastic": True}, {"name": "linear", "hadamard": True}]:
        ms = apart(ours.round_ms, _fedavg(100, 20) | {"uplink": codec})
        label = f"`{codec}`" if isinstance(codec, str) else ", ".join(["`linear`", f"`{list(codec)[1]}`"])
        yield [label, f"{ms['total']:.0f}", f"{ms['codecs']:.1f}", f"{ms['codecs'] / (ms['total'] - ms['codecs']):.0%}"]


def _fedavg(n: int, seats: int) -> dict[str, object]:
    return {"protocol": {"name": "fedavg", "clients_per_round": seats}, "n": n, "batch_size": 10, "lr": 0.01}


def _compared(work: str, settings: dict, peer: str, time_peer: Callable[[], float], targets: list[float]) -> Rows:
    """The two take turns, since a shared machine's speed drifts. The pair with the median ratio is shown."""
    for device in DEVICES:
        pairs = [(time_peer(), apart(ours.round_ms, settings, device)) for _ in range(3)]
        pairs.sort(key=lambda pair: pair[0] / pair[1]["total"])
        (peer_ms, ms), (least, ratio, most) = pairs[1], (theirs / own["total"] for theirs, own in pairs)
        ratios = f"{ratio:.1f}x ({least:.1f} to {most:.1f})"
        verdicts = [f"{target}x {'met' if ratio >= target else 'MISSED'}" for target in targets]
        split = [f"{ms[phase]:.1f}" for phase in ("gradients", "attack", "mixing")]
        yield [work, device, peer, f"{peer_ms:.0f}", f"{ms['total']:.1f}", ratios, *verdicts, *split]


if __name__ == "__main__":
    monna.Trial(dataset="fashion_mnist").load_data()  # downloaded once, before any timing
    for table in (beside_peers, scaling, search, fedavg, idle_clients, codecs):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            rows = table()
            print_table([str(title) for title in next(rows)], rows)
