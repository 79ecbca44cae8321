"""`monna run`: work out what is unfinished, have Ray train it, and leave the store tidy however that ends."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monna_sweeps.console import say
from monna_sweeps.errors import InputError, Interrupted, ServiceError
from monna_sweeps.launch import driver_process
from monna_sweeps.launch.messages import Notice, Order
from monna_sweeps.launch.orders import job_for, labels, load_data, shared_for
from monna_sweeps.launch.progress import Progress
from monna_sweeps.spec import Sweep
from monna_sweeps.store.caveats import caveats
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, join_outcomes, lowered_rounds
from monna_sweeps.store.reuse import take_over
from monna_sweeps.store.run import Run

_TIDYING_SECONDS = 3.0


def complete(sweep: Sweep, location: Location, data_dir: Path | None, address: str | None) -> list[Outcome]:
    """Train every unfinished trial of the sweep once."""
    outcomes = _completed(sweep, location, data_dir, address)
    for warning in caveats(outcomes):
        say(f"Warning: {warning}")
    return outcomes


def _completed(sweep: Sweep, location: Location, data_dir: Path | None, address: str | None) -> list[Outcome]:
    address = address or os.environ.get("RAY_ADDRESS")
    address = None if address == "local" else address
    data_dir = data_dir.expanduser().resolve() if data_dir else None
    if not sweep.trials:
        raise InputError(f"{sweep.file}: every cell is skipped. The first: {sweep.cells[0].skipped}")
    sweep.check(data_dir)
    for note in sweep.notes(data_dir):
        say(f"Note: {note}")
    # Missing data should be refused before there is a store to leave behind.
    data = load_data(sweep, sweep.trials, data_dir, {}) if location.is_missing else {}

    experiment = Experiment.open(location, sweep.name)
    experiment.connection.say = say
    with experiment.lease.hold():
        experiment.mark_interrupted()
        outcomes = join_outcomes(sweep, experiment.records())
        if problem := lowered_rounds(outcomes):
            raise InputError(f"{sweep.file}: {problem}")
        if copied := take_over(experiment, outcomes):
            say("Copied " + ", ".join(f"{count} finished trials from `{name}`" for name, count in copied.items()) + ".")
            outcomes = join_outcomes(sweep, experiment.records())
        _relabel(experiment, outcomes)
        unfinished = [outcome for outcome in outcomes if not outcome.is_done]
        say(f"{sweep.name}: {len(outcomes) - len(unfinished)} of {len(outcomes)} trials are done, in {location}.")
        if not unfinished:
            return outcomes
        trials = [outcome.planned for outcome in unfinished]
        order = Order(
            jobs=[job_for(outcome, data_dir) for outcome in unfinished],
            shared=shared_for(sweep, experiment),
            data=load_data(sweep, trials, data_dir, data),
            address=address,
            cpus=sweep.resources.cpus,
            gpus=sweep.resources.gpus,
            memory_bytes=max(planned.trial.footprint(data_dir).memory_bytes for planned in trials),
            keeps_files_locally=experiment.keeps_files_locally,
        )
        _train(order, experiment, outcomes)
        return join_outcomes(sweep, experiment.records())


def _relabel(experiment: Experiment, outcomes: list[Outcome]) -> None:
    """A new axis or label changes the names of the trials that are done, too."""
    for outcome in outcomes:
        if outcome.record and outcome.is_done:
            Run(experiment.connection, outcome.record).tag(labels(outcome.planned))


def _train(order: Order, experiment: Experiment, outcomes: list[Outcome]) -> None:
    with _signals_deferred(experiment.connection.hurry) as signals:
        try:
            with driver_process.start(order.address) as driver, Progress(outcomes) as progress:
                driver.submit(order)
                order.data.clear()
                _follow(driver, experiment, progress, signals)
        except ServiceError:
            # A scheduler signals all processes of a job at once, so Ray may die of the same signal.
            if not signals:
                _tidy(experiment)
                raise
        if signals:
            _tidy(experiment)
            raise Interrupted(signals[0])


def _follow(
    driver: driver_process.DriverProcess, experiment: Experiment, progress: Progress, signals: list[int]
) -> None:
    while not driver.is_done:
        if signals:
            say("Stopping: saving the trials that are running.")
            driver.stop()
            return
        experiment.lease.check()
        message = driver.receive(timeout=0.2)
        if isinstance(message, Notice):
            say(message.text)
        elif message:
            if message.status == "lost":
                name = progress.name(message.trial_id)[:250]
                Run.open(experiment.connection, experiment.id, message.trial_id, name, is_new=False).fail(
                    message.message
                )
            progress.note(message)
        progress.show()


def _tidy(experiment: Experiment) -> None:
    """Leave no run RUNNING if the store answers soon. Otherwise the next launch sees to that."""

    def mark() -> None:
        with suppress(ServiceError):
            experiment.lease.check()
            experiment.mark_interrupted()

    experiment.connection.hurry.set()
    thread = threading.Thread(target=mark, daemon=True)
    thread.start()
    thread.join(_TIDYING_SECONDS)


@contextmanager
def _signals_deferred(hurry: threading.Event) -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM rather than die of them."""
    signals: list[int] = []

    def collect(number: int, frame: object) -> None:
        signals.append(number)
        hurry.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
