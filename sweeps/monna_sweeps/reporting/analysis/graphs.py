"""A sweep's graphs, and where its cells stand against what theory covers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import monna
from monna.config import registry
from monna.graph import theory
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.naming import spelt

MEANING = (
    "λ2 and λmax are of the honest graph's weighted Laplacian, with no link failing. The largest f is how many "
    "Byzantine neighbours each node may have while λ2 > 2ρb, the guarantee of Gaucher et al. Past that of `any rule`, "
    "no rule is safe on all such graphs. Cells past a bound run all the same."
)
ANY_RULE = "any rule"


def graph_of(trial: monna.Trial) -> monna.Graph | None:
    return trial.protocol().graph(trial)


def standings(sweep: Sweep) -> list[dict[str, str]]:
    """A line for each graph and f, with the seeds that it holds for."""
    rhos = {name: entry.spec.rho for name, entry in registry.aggregator.entries.items() if entry.spec.rho}
    seeds: dict[tuple[tuple[str, str], ...], dict[int, None]] = defaultdict(dict)
    for trial in sorted((planned.trial for planned in sweep.trials), key=lambda trial: (trial.honest, trial.f)):
        if not (trial.topology and (graph := graph_of(trial))):
            continue
        line = {
            "graph": ", ".join([spelt(_without_folders(trial.topology.plain())), *_wiring(trial)]),
            "honest": str(trial.honest),
            "links": str(graph.is_honest.sum()),
            "f": str(trial.f) + f" ({trial.f_declared} declared)" * (trial.f_declared != trial.f),
            "λ2": f"{graph.connectivity:.5g}",
            "λmax": f"{graph.largest_eigenvalue:.5g}",
        }
        for name, rho in (rhos | {ANY_RULE: theory.NO_RULE_DOES_BETTER}).items():
            line[f"largest f, {name}"] = str(theory.largest_covered_f(graph, rho))
        covered = [name for name, rho in rhos.items() if theory.is_covered(graph, trial.f_declared, rho)]
        covered = [] if _loses_links(trial) else covered
        seeds[tuple((line | {"covered here": ", ".join(covered) or "none"}).items())][trial.seed] = None
    return [dict(line) | {"seeds": " ".join(map(str, sorted(each)))} for line, each in seeds.items()]


def bound(trials: Iterable[monna.Trial], rho: float | None = None) -> int | None:
    """The largest f that is covered in trials that differ in f, for their rule or for that ρ. None if none is known."""
    largest, is_covered = [], defaultdict(list)
    for trial in trials:
        own = None if trial.pre_aggregators else trial.aggregator.spec.rho
        if (graph := graph_of(trial)) is None or (used := rho or own) is None:
            return None
        if _loses_links(trial) or graph.b is not None or trial.f_declared != trial.f:
            return None
        largest.append(theory.largest_covered_f(graph, used))
        is_covered[trial.f].append(trial.f <= largest[-1])
    # The honest graph may change with f and with the seed.
    return max([min(largest), *(f for f, each in is_covered.items() if all(each))]) if largest else None


def _loses_links(trial: monna.Trial) -> bool:
    return bool(trial.protocol.options.get("dropout"))


def _wiring(trial: monna.Trial) -> list[str]:
    return [f"{option}={spelt(value)}" for option, value in trial.protocol.changed().items()]


def _without_folders(topology: str | dict[str, object]) -> str | dict[str, object]:
    if isinstance(topology, dict) and "path" in topology:
        return topology | {"path": str(topology["path"]).rpartition("/")[2]}
    return topology
