"""Gossip's cost: how it grows with a ring, and beside a loop over the nodes in plain torch.

python -m benchmarks.graphs
"""

from collections.abc import Iterator

import networkx as nx
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import monna
from benchmarks import ours
from benchmarks.measuring import apart, median_ms, print_table, spread

GOSSIP = {"protocol": {"name": "gossip", "weights": "unit"}, "aggregator": "cs_plus"}
TURNS = 3


def rings() -> Iterator[list[object]]:
    yield ["Attack", "ms at 100", "ms at 1,000", "Ratio", "Peak at 1,000, in (n, d) matrices"]
    for attack in ("sign_flip", "dissensus"):
        ring = GOSSIP | {"topology": "ring", "f": 1, "attack": attack}
        pairs = [[apart(ours.peak_memory, ring | {"n": n}) for n in (100, 1000)] for _ in range(TURNS)]
        pairs.sort(key=lambda pair: pair[1]["ms"] / pair[0]["ms"])
        (small, large), ratios = pairs[TURNS // 2], [large["ms"] / small["ms"] for small, large in pairs]
        matrices = large["peak"] / (1000 * large["row"])
        yield [f"`{attack}`", f"{small['ms']:.0f}", f"{large['ms']:.0f}", spread(ratios), f"{matrices:.1f}"]


def beside_a_loop() -> Iterator[list[object]]:
    from benchmarks import graphs

    yield ["Graph", "Attack", "Loop ms", "ms", "Ratio"]
    worlds, ring = {"name": "two_worlds", "bridges": 8}, {"name": "ring"}
    # monna's search tries 31 sizes for each receiver.
    cases = [(worlds, 3, 31), (worlds, 3, 8), (worlds, 3, 0), (ring, 1, 0)]
    for topology, f, sizes in cases:
        settings = GOSSIP | {
            "topology": topology,
            "honest": 26,
            "f": f,
            "attack": "dissensus" if sizes else "sign_flip",
        }
        pairs = [
            (apart(graphs.loop_ms, settings, sizes, tuned=True), apart(graphs.round_ms, settings)) for _ in range(TURNS)
        ]
        theirs, own = sorted(pairs, key=lambda pair: pair[0] / pair[1])[TURNS // 2]
        yield [
            f"`{topology['name']}`, f {f}",
            f"`dissensus`; the loop tries {sizes} sizes" if sizes else "`sign_flip`",
            f"{theirs:.0f}",
            f"{own:.1f}",
            spread([a / b for a, b in pairs]),
        ]


def round_ms(settings: dict) -> float:
    simulation = monna.Simulation(monna.Trial(**ours.COMMON | settings))
    return median_ms(lambda: simulation.run(1))


def loop_ms(settings: dict, sizes: int) -> float:
    """The same round, with `cs_plus`, as a research script would write it."""
    trial = monna.Trial(**ours.COMMON | settings)
    data, graph, f = trial.load_data(), trial.protocol().graph(trial), trial.f
    network = nx.Graph(graph.links[graph.is_honest].tolist())
    modules = [monna.components.models.mlp(data.facts.shape, 10) for _ in range(trial.honest)]
    optimizers = [torch.optim.SGD(module.parameters(), 0.1, momentum=0.99, dampening=0.99) for module in modules]

    def robust_sum(honest: torch.Tensor, forged: torch.Tensor) -> torch.Tensor:
        offsets = torch.cat([honest, forged.expand(f, -1)])
        lengths = offsets.norm(dim=1)
        return (lengths.sort(descending=True).values[2 * f] / lengths).clamp(max=1) @ offsets

    def one_round() -> None:
        for module, optimizer in zip(modules, optimizers, strict=True):
            rows = torch.randint(len(data.train_y), (25,))
            optimizer.zero_grad()
            cross_entropy(module(data.train_x[rows]), data.train_y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            models = torch.stack([parameters_to_vector(module.parameters()) for module in modules])
            forged = -models.mean(0)
            for node, module in enumerate(modules):
                honest = models[list(network[node])] - models[node]
                if sizes:
                    away, tried = -honest.sum(0), torch.logspace(-3, 1.2, sizes).tolist()
                    total = max((robust_sum(honest, z * away) for z in tried), key=lambda each: each @ away)
                else:
                    total = robust_sum(honest, forged - models[node])
                vector_to_parameters(models[node] + graph.step * total, module.parameters())

    return median_ms(one_round)


if __name__ == "__main__":
    for table in (rings, beside_a_loop):
        rows = table()
        print_table([str(title) for title in next(rows)], rows)
