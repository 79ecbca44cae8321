"""The simulator's speed and memory, beside its peers. Name tables as arguments to print only those."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch

import monna
from benchmarks import limits, ours, peers
from benchmarks.measuring import apart, print_chosen, spread

Rows = Iterator[list[object]]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
MONNA = [
    ("mlp", 26, 5, "nna"),
    ("mlp", 100, 20, "nna"),
    ("mlp", 26, 5, "multi_krum"),
    ("mlp", 26, 5, "trimmed_mean"),
    ("cnn", 26, 5, "nna"),
]
ATTACKS = {
    "`sign_flip`": "sign_flip",
    "`alie`": {"name": "alie", "z": "search"},  # both signs, the costlier search
    "`ascent`": "ascent",
    "`ascent`, `apart`": {"name": "ascent", "apart": True},
}
DSGD = [("`sign_flip`", "SignFlipping"), ("`alie`", "Optimal_ALittleIsEnough")]
NNM = {"pre_aggregators": ["nnm"], "aggregator": "trimmed_mean"}
RULES = {name: {"aggregator": name} for name in ("nna", "multi_krum", "trimmed_mean", "meamed")}
# As in sweeps/monna_mnist.yaml, on Fashion-MNIST, which has the same sizes.
PAPER = {"model": "cnn", "partition": "dirichlet", "n": 26, "f": 5, "rounds": 600, "eval_every": 20}
PAPER |= {"lr": 0.75, "lr_schedule": {"name": "inverse_time", "every": 50}, "norm_penalty": 1e-4}
TURNS = 3
CODECS = ["linear", "qsgd", "lattice", "rand_k", "top_k", "cosine", "kmeans", "mixed"]


def beside_krum() -> Rows:
    yield ["Work", "krum's CPU ms", "CPU ms", "Ratio"]
    pairs = apart(peers.in_turns_with_krum, ours.COMMON | {"n": 26, "f": 5}, tuned=True)
    times = [f"{statistics.median(column):.1f}" for column in zip(*pairs, strict=True)]
    yield ["`monna`, `mlp`, n 26, f 5, `nna`", *times, spread([theirs / own for theirs, own in pairs])]


def beside_peers() -> Rows:
    yield ["Work", "Peer", "Peer ms", "ms", "Ratio", "Gradients", "Attack", "Mixing"]
    for model, n, f, rule in MONNA:
        peer = partial(apart, peers.krum_ms, model, n, f, rule, tuned=True)
        settings = {"model": model, "n": n, "f": f, "aggregator": rule}
        yield from _compared(f"`monna`, `{model}`, n {n}, f {f}, `{rule}`", settings, "krum", peer)
    for label, theirs in DSGD:
        peer = partial(apart, peers.byzfl_ms, 26, 5, theirs, tuned=True)
        settings = {"protocol": "dsgd", "n": 26, "f": 5, "attack": ATTACKS[label]} | NNM
        yield from _compared(f"`dsgd`, `nnm` + `trimmed_mean`, {label}", settings, "ByzFL", peer)
    for model, n in (("mlp", 100), ("cnn_bn", 1000)):
        peer = partial(apart, peers.sequential_fedavg_ms, model, n, 100, tuned=True)
        work = f"`fedavg`, `{model}`, 100 of {n} clients"
        yield from _compared(work, _fedavg(n, 100) | {"model": model}, "plain loop", peer)


def machine_limit() -> Rows:
    yield ["Work", "GFLOP/s", "GB/s", "Arithmetic ms", "Bytes ms", "Round ms", "Share"]
    for work, settings in {
        "`monna`, `mlp`, n 26": {"n": 26, "f": 5},
        "`monna`, `mlp`, n 1,000": {"n": 1000, "f": 200},
        "`monna`, `cnn`, n 26": {"n": 26, "f": 5, "model": "cnn"},
        "`dsgd`, `nnm` + `trimmed_mean`": {"protocol": "dsgd", "n": 26, "f": 5} | NNM,
        "`fedavg`, `cnn_bn`": _fedavg(1000, 100) | {"model": "cnn_bn"},
    }.items():
        rates, asked, ms = apart(limits.measured, ours.COMMON | settings)
        least = [asked[kind] / rates[kind] for kind in ("flops", "bytes")]
        figures = [f"{rates[kind] / 1e6:.0f}" for kind in ("flops", "bytes")] + [f"{each:.1f}" for each in (*least, ms)]
        yield [work, *figures, f"{max(least) / ms:.0%}"]


def scaling() -> Rows:
    sizes = (26, 260, 1000)
    yield ["Rule", *(f"ms at n {n:,}" for n in sizes), "From 26 to 260", "Peak MB at the largest", "In (n, d) matrices"]
    for device in DEVICES:
        for name, rule in (RULES | {"nnm` + `trimmed_mean": NNM}).items():
            # The last two take minutes a round at the largest.
            run = sizes[:2] if name == "meamed" or rule is NNM else sizes
            used = [apart(ours.peak_memory, {"n": n, "f": n // 5} | rule, device) for n in run]
            times = [f"{each['ms']:.0f}" for each in used] + [""] * (len(sizes) - len(run))
            peak, growth = used[-1]["peak"], used[1]["ms"] / used[0]["ms"]
            matrices = peak / (run[-1] * used[-1]["row"])
            yield [_on(f"`{name}`", device), *times, f"{growth:.0f}x", f"{peak / 1e6:.0f}", f"{matrices:.1f}"]


def growth() -> Rows:
    yield ["Rule", "CPU ms at n 26", "CPU ms at n 260", "Ratio"]
    pairs = apart(ours.in_turns, NNM | {"n": 26, "f": 5}, NNM | {"n": 260, "f": 52})
    times = [f"{statistics.median(column):.0f}" for column in zip(*pairs, strict=True)]
    yield ["`nnm` + `trimmed_mean`", *times, spread([large / small for small, large in pairs])]


def whole_trial() -> Rows:
    yield ["Trial", "CPU seconds", "Training", "Curves", "Final scoring"]
    seconds = apart(ours.trial_seconds, PAPER)
    total = sum(seconds.values())
    yield ["The MoNNA paper's `cnn`", f"{total:.0f}", *(f"{each / total:.1%}" for each in seconds.values())]


def operations() -> Rows:
    yield ["Rule", "Operations a round, off the CPU"]
    for rule in ("nna", "multi_krum", "trimmed_mean", "geometric_median"):
        yield [f"`{rule}`", limits.operations({"n": 26, "f": 5, "aggregator": rule})]


def search() -> Rows:
    yield ["Rule", "Attack", "ms", "Peak MB"]
    for rule in ("nna", "trimmed_mean", "plain_function"):
        for label, attack in ATTACKS.items():
            used = apart(ours.peak_memory, {"n": 26, "f": 5, "aggregator": rule, "attack": attack})
            yield [f"`{rule}`", label, f"{used['ms']:.0f}", f"{used['peak'] / 1e6:.0f}"]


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


def _on(work: str, device: str) -> str:
    return work if device == "cpu" else f"{work}, on {device}"


def _compared(work: str, settings: dict, peer: str, time_peer: Callable[[], float]) -> Rows:
    """The two take turns, since a shared machine's speed drifts. The pair with the median ratio is shown."""
    for device in DEVICES:
        pairs = [(time_peer(), apart(ours.round_ms, settings, device)) for _ in range(TURNS)]
        peer_ms, ms = sorted(pairs, key=lambda pair: pair[0] / pair[1]["total"])[TURNS // 2]
        ratios = spread([theirs / own["total"] for theirs, own in pairs])
        split = [f"{ms[phase]:.1f}" for phase in ("gradients", "attack", "mixing")]
        yield [_on(work, device), peer, f"{peer_ms:.0f}", f"{ms['total']:.1f}", ratios, *split]


if __name__ == "__main__":
    monna.Trial(dataset="fashion_mnist").load_data()  # downloaded once, before any timing
    print_chosen(
        beside_krum, beside_peers, machine_limit, scaling, growth, whole_trial, operations, search, idle_clients, codecs
    )
