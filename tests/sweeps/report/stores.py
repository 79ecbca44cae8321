"""Real MLflow stores that hold numbers chosen by the tests."""

import csv
import io
import subprocess

from monna_sweeps import spec
from monna_sweeps.launch import orders
from monna_sweeps.reporting.analysis import comparison
from monna_sweeps.store import record
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import read_outcomes
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, read_histories
from monna_sweeps.store.run import Run

CHANCE = 0.1


class Stored:
    """A sweep file and its experiment. `fill(run, settings)` records each trial; a run is made when it is called."""

    def __init__(self, store, file, text, fill):
        self.store, self.file = store, file
        file.write_text(text)
        self.location = Location(store)
        sweep = spec.load(file)
        self.experiment = Experiment.open(self.location, sweep.name)
        for planned in sweep.trials:
            fill(Recorder(self.experiment, sweep, planned), {"method": planned.method, **planned.settings})

    def compared(self, *overrides, tune=None):
        sweep = spec.load(self.file, overrides)
        outcomes = read_outcomes(sweep, self.location)
        found = comparison.compare(sweep, outcomes, tune)
        return found, read_histories(sweep, self.location, found.shown)


class Recorder:
    def __init__(self, experiment, sweep, planned):
        self._experiment, self._trial = experiment, planned
        self._job = orders.job_for(sweep, Outcome(planned, "pending"), None)

    def finished(self, test, val=0.5, node=None, curve=None, at=None, ending="rounds", finals=None):
        at = at or self._trial.rounds
        run = self._begin(curve or {at: {"test_accuracy": test}})
        final = {"final_test_accuracy": test, "final_test_accuracy_worst": test if node is None else node}
        run.log(at, final | (finals or {}) | ({"final_val_accuracy": val} if self._trial.validation else {}))
        run.finish(at, ending)

    def diverged(self, at, curve=None):
        self.finished(CHANCE, CHANCE, CHANCE, {**(curve or {}), at: {"test_accuracy": CHANCE}}, at, "diverged")

    def failed(self, error):
        self._begin({}).fail(error)

    def _begin(self, curve):
        run = Run.open(
            self._experiment.connection, self._experiment.id, self._job.trial_id, self._job.name, is_new=True
        )
        params = {key: value for key, value in self._trial.settings.items() if key != "rounds"}
        run.begin(params, self._job.tags | {record.EVENTS: "attacked"})
        for round, metrics in curve.items():
            run.log(round, metrics)
        return run


def cells(table):
    return [table.header, *([str(entry) for entry in row] for row in table.rows)]


def read_csv(file):
    return list(csv.DictReader(io.StringIO(file.read_text(encoding="utf-8"))))


def output_of(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout
