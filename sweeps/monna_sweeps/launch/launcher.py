"""`monna run`: work out what is unfinished, have Ray train it, and leave the store tidy however that ends."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from monna_sweeps.console import say
from monna_sweeps.errors import InputError, Interrupted, ServiceError, stopping_signals
from monna_sweeps.launch import driver_process
from monna_sweeps.launch.agenda import Agenda
from monna_sweeps.launch.driver_process import DriverProcess
from monna_sweeps.launch.messages import HeadStart, Notice, Order, Room, Started, Update, bytes_of
from monna_sweeps.launch.orders import Supplies, load_data, shared_for
from monna_sweeps.launch.progress import Progress
from monna_sweeps.search.standing import Standing, standing_of
from monna_sweeps.spec import Sweep
from monna_sweeps.store.caveats import caveats
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.run import Run

_TIDYING_SECONDS = 3.0


def complete(sweep: Sweep, location: Location, data_dir: Path | None, address: str | None) -> list[Outcome]:
    return train(sweep, location, data_dir, address).outcomes


def train(
    sweep: Sweep, location: Location, data_dir: Path | None, address: str | None, driver: DriverProcess | None = None
) -> Standing:
    """Train every unfinished trial that the sweep needs, once. `driver` is one that was started ahead of time."""
    address = driver_process.chosen_address(address)
    with nullcontext(driver) if driver else driver_process.start(address) as driver:
        standing = _trained(sweep, location, data_dir, address, driver)
    for warning in caveats(standing.outcomes):
        say(f"Warning: {warning}")
    return standing


def _trained(
    sweep: Sweep, location: Location, data_dir: Path | None, address: str | None, driver: DriverProcess
) -> Standing:
    data_dir = data_dir.expanduser().resolve() if data_dir else None
    if not sweep.trials:
        raise InputError(f"{sweep.file}: every cell is skipped. The first: {sweep.cells[0].skipped}")
    sweep.check(data_dir)
    for note in sweep.notes(data_dir):
        say(f"Note: {note}")
    # Missing data should be refused before there is a store to leave behind.
    data = load_data(sweep, sweep.trials, data_dir, {}) if location.is_missing else {}
    if data:
        # A new store has every trial to train, so Ray can start while MLflow builds the database.
        driver.submit(HeadStart(bytes_of(data)))
    return _in_store(sweep, Experiment.open(location, sweep.name), data_dir, data, address, driver)


def _in_store(
    sweep: Sweep,
    experiment: Experiment,
    data_dir: Path | None,
    data: dict[str, dict],
    address: str | None,
    driver: DriverProcess,
) -> Standing:
    location, experiment.connection.say = experiment.connection.location, say
    with experiment.lease.hold():
        experiment.mark_interrupted()
        agenda = Agenda(sweep, experiment)
        outcomes = agenda.more()
        agenda.write_list()
        _say_copied(agenda)
        least, most = agenda.course.size()
        total = str(most) if least == most else f"{least} to {most}"
        say(f"{sweep.name}: {len(outcomes) - len(agenda.outstanding)} of {total} trials are done, in {location}.")
        if not agenda.outstanding:
            return standing_of(sweep, agenda.ledger.outcome)
        supplies = Supplies(sweep, data_dir, data)
        first = agenda.signed(supplies.for_unfinished(outcomes))
        expected = sweep.trials if sweep.search else agenda.outstanding.values()
        order = Order(
            jobs=first.jobs,
            shared=shared_for(sweep, experiment),
            data=first.data,
            address=address,
            cpus=sweep.resources.cpus,
            gpus=sweep.resources.gpus,
            memory_bytes=max(planned.trial.footprint(data_dir).memory_bytes for planned in expected),
            keeps_files_locally=experiment.keeps_files_locally,
            is_whole=not sweep.search,
        )
        _train(order, experiment, agenda, supplies, Progress(outcomes), driver)
        _say_copied(agenda)
        return standing_of(sweep, agenda.write_list().outcome)


def _say_copied(agenda: Agenda) -> None:
    if copied := agenda.copied:
        say("Copied " + ", ".join(f"{count} finished trials from `{name}`" for name, count in copied.items()) + ".")
        copied.clear()


def _train(
    order: Order, experiment: Experiment, agenda: Agenda, supplies: Supplies, progress: Progress, driver: DriverProcess
) -> None:
    with _signals_deferred(experiment.connection.hurry) as signals:
        try:
            with closing(driver), progress:
                driver.submit(order)
                order.data.clear()
                progress.expect(*agenda.course.size())
                for slots in _follow(driver, experiment, agenda, progress, signals):
                    if not order.is_whole and agenda.runs_short(slots):
                        outcomes = agenda.more(slots)
                        driver.submit(agenda.signed(supplies.for_unfinished(outcomes)))
                        progress.add(outcomes)
                        progress.expect(*agenda.course.size())
        except (InputError, ServiceError):
            # A scheduler signals all processes of a job at once, so Ray may die of the same signal.
            if not signals:
                _tidy(experiment, agenda)
                raise
        if signals:
            _tidy(experiment, agenda)
            raise Interrupted(signals[0])


def _follow(
    driver: DriverProcess, experiment: Experiment, agenda: Agenda, progress: Progress, signals: list[int]
) -> Iterator[int]:
    """Until no trial is outstanding. Yields how many can run at once, whenever there may be room for another."""
    slots = 0
    while agenda.outstanding and not driver.is_done:
        if signals:
            say("Stopping: saving the trials that are running.")
            driver.stop()
            return
        experiment.lease.check()
        match driver.receive(timeout=0.2):
            case Notice(text):
                say(text)
            case Room(slots):
                yield slots
            case Started(trial_id):
                progress.start(trial_id)
            case Update(trial_id, status) as update:
                if status == "lost":
                    name = progress.name(trial_id)[:250]
                    Run.open(experiment.connection, experiment.id, trial_id, name, is_new=False).fail(update.message)
                progress.note(update)
                if status not in ("pending", "running"):
                    agenda.ended(trial_id)
                    yield max(slots, progress.most_running)
        progress.show()


def _tidy(experiment: Experiment, agenda: Agenda) -> None:
    """Leave no run RUNNING, and the list true, if the store answers soon. Otherwise the next launch sees to that."""

    def mark() -> None:
        with suppress(ServiceError):
            experiment.lease.check()
            experiment.mark_interrupted()
            agenda.write_list()

    # A launch that resumed may not have imported MLflow yet, and that must not count as the store's silence.
    experiment.connection.preload()
    experiment.connection.hurry.set()
    thread = threading.Thread(target=mark, daemon=True)
    thread.start()
    thread.join(_TIDYING_SECONDS)


@contextmanager
def _signals_deferred(hurry: threading.Event) -> Iterator[list[int]]:
    """Collect the signals that stop a sweep, rather than die of them."""
    signals: list[int] = []

    def collect(number: int, frame: object) -> None:
        signals.append(number)
        hurry.set()

    numbers = stopping_signals() if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
