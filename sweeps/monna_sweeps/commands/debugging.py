"""`monna debug`: one trial in this process, with nothing stored."""

from __future__ import annotations

import signal
from pathlib import Path

import torch

import monna
from monna_sweeps.console import say
from monna_sweeps.spec import PlannedTrial, Sweep


def debug(sweep: Sweep, planned: PlannedTrial, device: str, data_dir: Path | None) -> None:
    """A component's error is not caught, so that its traceback is whole and a debugger sees it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # As on a worker, for the same digits.
    torch.set_num_threads(max(1, int(sweep.resources.cpus)))
    say(f"{planned.id}  {planned.name}")
    trial = sweep.trial(planned)
    with sweep.blamed():
        trial.check(data_dir)
        data = trial.load_data(data_dir)
    simulation = monna.Simulation(trial, device, data=data)
    while not simulation.finished:
        if metrics := simulation.advance():
            _show(f"round {simulation.round}", metrics)
    _show("diverged" if simulation.diverged else "finished", simulation.evaluate())


def _show(title: str, metrics: dict[str, float]) -> None:
    print(title + ":", *(f"{name}={value:.6g}" for name, value in metrics.items()), flush=True)
