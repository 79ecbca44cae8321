"""`monna doctor`: what would stop a sweep, or make it waste its machines. It trains and stores nothing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import monna
from monna.data.loading import root_of
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import driver_process, health
from monna_sweeps.launch.allocation import allocate, require_shared_store
from monna_sweeps.launch.messages import Cluster, Node, Shared
from monna_sweeps.launch.orders import Supplies, shared_to_reach
from monna_sweeps.spec import Sweep
from monna_sweeps.store import queries
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    is_problem: bool = False


def examine(sweep: Sweep | None, location: Location, data_dir: Path | None, address: str | None) -> Iterator[Finding]:
    """One problem hides no other."""
    own = health.versions()
    yield Finding("versions", ", ".join(f"{name} {version}" for name, version in own.items()))
    yield from _data(sweep, data_dir)

    artifact_uri = ""
    try:
        if location.folder:
            yield _folder(location, location.folder, sweep)
        else:
            if found := queries.server_artifact_uri(location, sweep.name if sweep else None):
                queries.probe(location, found)
            artifact_uri = found or ""
            yield Finding("store", f"{location} answers, and so does its artifact store")
    except (InputError, ServiceError) as error:
        yield Finding("store", str(error), is_problem=True)

    shared = shared_to_reach(location, artifact_uri, sweep)
    try:
        with driver_process.start(address) as driver:
            cluster = driver.connect(shared, data_bytes=0, meanwhile=lambda: None, is_thorough=True)
    except (InputError, ServiceError) as error:
        yield Finding("cluster", str(error), is_problem=True)
        return
    for node in cluster.present:
        yield from _node(node, own)
    try:
        require_shared_store(shared, cluster)
    except InputError as error:
        yield Finding("store", str(error), is_problem=True)
    if sweep and sweep.trials:
        yield _tried("trials", lambda: _placement(sweep, shared, cluster, data_dir))


def _tried(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, check())
    except InputError as error:
        return Finding(subject, str(error), is_problem=True)


def _data(sweep: Sweep | None, data_dir: Path | None) -> Iterator[Finding]:
    if sweep is None:
        root = root_of(data_dir)
        present = ", ".join(sorted(each.name for each in root.glob("[!.]*") if each.is_dir())) or "no data set"
        yield Finding("data", f"{root} holds {present}. Name a sweep file to have its data loaded")
        return
    for trial in {trial.data_key: trial for trial in map(sweep.trial, sweep.trials)}.values():

        def load(trial: monna.Trial = trial) -> str:
            with sweep.blamed():
                return f"{trial.dataset.name} loads, with {trial.load_data(data_dir).facts.train_size:,} examples"

        yield _tried("data", load)


def _folder(location: Location, folder: Path, sweep: Sweep | None) -> Finding:
    Experiment.find(location, sweep.name if sweep else "Default")
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding("store", f"{nearest} is no folder that can be written to", is_problem=True)
    free = shutil.disk_usage(nearest).free / 1e9
    return Finding("store", f"{folder} {'can be made' if location.is_missing else 'opens'}, with {free:.1f} GB free")


def _node(node: Node, own: dict[str, str]) -> Iterator[Finding]:
    unequal = [f"{name} {found}, not {own[name]}" for name, found in node.versions.items() if found != own[name]]
    problems = [
        node.start_problem and f"a worker cannot start: {node.start_problem}",
        node.gpu_problem and f"Ray counts a GPU that torch cannot use: {node.gpu_problem}",
        node.store_problem,
        "its versions differ from this machine's: " + "; ".join(unequal) if unequal else "",
    ]
    subject = f"node {node.address}"
    yield from (Finding(subject, problem, is_problem=True) for problem in problems if problem)
    if not any(problems):
        yield Finding(subject, f"{node.cpus:g} CPUs and {node.gpus:g} GPUs, with the same versions")


def _placement(sweep: Sweep, shared: Shared, cluster: Cluster, data_dir: Path | None) -> str:
    sweep.check(data_dir)
    memory_bytes = Supplies(sweep, data_dir).most_memory(sweep.trials)
    found = allocate(sweep.resources, memory_bytes, cluster, shared.has_logical_gpus)
    return f"up to {found.most_slots} at a time, with {found.cpus:g} CPU and {found.gpus:g} GPU each"
