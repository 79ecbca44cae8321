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
from monna_sweeps.launch.allocation import NodeType, allocate
from monna_sweeps.launch.messages import Checkup, NodeHealth, Order, Shared, Survey
from monna_sweeps.launch.orders import shared_to_reach
from monna_sweeps.spec import Sweep
from monna_sweeps.store import probing
from monna_sweeps.store.artifacts import is_local
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import SERVER_REMEDY, Location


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

    artifact_uri = None
    try:
        if location.folder:
            yield _folder(location, location.folder, sweep)
        else:
            if found := probing.artifact_uri(location, sweep.name if sweep else None):
                probing.probe(location, found)
            artifact_uri = found
            yield Finding("store", f"{location} answers, and so does its artifact store")
    except (InputError, ServiceError) as error:
        yield Finding("store", str(error), is_problem=True)

    shared = shared_to_reach(location, artifact_uri, sweep)
    try:
        survey = _survey(Checkup(shared, artifact_uri), driver_process.chosen_address(address))
    except (InputError, ServiceError) as error:
        yield Finding("cluster", str(error), is_problem=True)
        return
    for node in survey.nodes:
        yield from _node(node, own)
    keeps_files_locally = is_local(artifact_uri or "")
    if (survey.nodes[1:] or survey.startable) and (problem := location.unshared(keeps_files_locally)):
        yield Finding("store", f"The cluster has several nodes, but {problem}. {SERVER_REMEDY}", is_problem=True)
    if sweep and sweep.trials:
        yield _tried("trials", lambda: _placement(sweep, shared, survey, data_dir))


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
    for trial in {planned.trial.data_key: planned.trial for planned in sweep.trials}.values():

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


def _survey(checkup: Checkup, address: str | None) -> Survey:
    with driver_process.start(address) as driver:
        driver.submit(checkup)
        while not isinstance(survey := driver.receive(timeout=1), Survey):
            pass
        return survey


def _node(node: NodeHealth, own: dict[str, str]) -> Iterator[Finding]:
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


def _placement(sweep: Sweep, shared: Shared, survey: Survey, data_dir: Path | None) -> str:
    sweep.check(data_dir)
    with sweep.blamed():
        memory = max(planned.trial.footprint(data_dir).memory_bytes for planned in sweep.trials)
    order = Order([], shared, {}, None, sweep.resources.cpus, sweep.resources.gpus, memory, keeps_files_locally=False)
    has_usable_gpus = shared.has_logical_gpus or not any(node.gpu_problem for node in survey.nodes)
    present = [NodeType(node.cpus, node.gpus * has_usable_gpus) for node in survey.nodes]
    found = allocate(order, present, [NodeType(*kind) for kind in survey.startable])
    return f"up to {found.most_slots} at a time, with {found.cpus:g} CPU and {found.gpus:g} GPU each"
