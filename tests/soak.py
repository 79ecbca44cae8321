"""`make soak`: kill workers and launchers at random moments, and check that every sweep ends as if undisturbed."""

import argparse
import multiprocessing
import random
import shutil
import signal
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil
import torch

import monna
from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from tests.sweeps.project import PATIENCE, Project, is_alive, simulate, wait_for

SWEEPS = {
    "stateful rules": """
        trial: {n: 10, f: 2, rounds: 500, eval_every: 25}
        methods:
          FoolsGold: {protocol: {name: fedavg, local_steps: 1}, aggregator: foolsgold}
          Clipping: {protocol: dsgd, aggregator: centered_clipping, uplink: {name: top_k, error_feedback: true}}
          SCAFFOLD: {protocol: {name: scaffold, local_steps: 1}, aggregator: median}
        grid: {attack: [rop, {name: ascent, smoothing: 0.9}], seed: [0, 1]}
        """,
    "graphs": """
        trial: {protocol: gossip, topology: {name: erdos_renyi, p: 0.8}, n: 14, f: 1, rounds: 400, eval_every: 25}
        grid: {aggregator: [cs_plus, balance], attack: [dissensus, spectral], seed: [0, 1]}
        """,
    "a search": """
        trial: {n: 9, f: 2, model: linear, rounds: 400, eval_every: 25}
        grid: {aggregator: [nna, median], attack: [sign_flip, foe, ascent], lr: [0.03, 0.1]}
        search: {widen: 2}
        """,
}
CADENCE = "checkpoint: {every_rounds: 40}"
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM]
TWO_WORKERS = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}


class Soak:
    """One sweep, run in new folders until it has had its kills."""

    def __init__(self, name, wanted, seed):
        self.name, self.wanted, self.kills = name, wanted, Counter()
        self.draw = random.Random(f"{seed} {name}")
        self.start_seconds = 15
        """How long the latest launch took to get a trial running."""
        self._references = {}
        self._table = None

    def run(self):
        torch.set_num_threads(1)
        while self.wanted - self.kills:
            project = Project(Path(mkdtemp(prefix="soak-")))
            project.environment |= TWO_WORKERS
            project.write(SWEEPS[self.name] + CADENCE)
            self.say(f"in {project.folder}, which stays if a check fails")
            try:
                compile_kernels(project)
                self.check(project, self.finish_despite_kills(project))
            except Exception:
                self.say(f"FAILED\n{traceback.format_exc()}")  # now, and not when the other sweeps have ended
                raise
            finally:
                project.close()
            shutil.rmtree(project.folder)
        return self.kills

    def finish_despite_kills(self, project):
        """Returns the table that the last launch prints."""
        while True:
            launch = project.start()
            started = self.disturb(project, launch)
            launch.process.wait(4 * PATIENCE)  # the rest of a sweep, on a third of the machine
            ended = launch.wait()
            wait_for(lambda started=started: not any(map(is_alive, started)))
            if ended.code == 0:
                return ended.out
            # Three deaths in a row fail a trial, and the next launch tries it again.
            was_killed = ended.code in (-signal.SIGKILL, -signal.SIGTERM, 143)
            assert was_killed or "Its process died 3 times" in ended.err, ended.err

    def disturb(self, project, launch):
        """Until the launch ends or has been killed, or the kills are enough. Returns the processes that it started."""
        started, started_at = set(), time.monotonic()
        while launch.process.poll() is None and (due := self.wanted - self.kills):
            is_launchers_turn = self.draw.random() < due["launcher"] / due.total()
            if is_launchers_turn and not started and self.draw.random() < 0.5:
                time.sleep(self.draw.uniform(0, self.start_seconds))  # while the store is made, or Ray starts
            elif workers := training_workers(project, launch):
                if not started:
                    self.start_seconds = time.monotonic() - started_at
                worker, run_id = self.draw.choice(workers)
                self.let_train(project, worker, run_id)
            started |= set(launch.descendants())
            if launch.process.poll() is not None:
                break
            if is_launchers_turn:
                launch.process.send_signal(self.draw.choice(SIGNALS))
                self.kills["launcher"] += 1
                break
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(self.draw.choice(SIGNALS))
                self.kills["worker"] += 1
                wait_for(lambda worker=worker: not is_alive(worker))
        return started

    def let_train(self, project, worker, run_id):
        """Until a random moment, which three times in four is past the trial's start and its next checkpoint."""
        saved = project.checkpoints(run_id)
        if self.draw.random() < 0.75:
            let_compute(worker, 5, until=lambda: project.checkpoints(run_id) != saved)
        let_compute(worker, self.draw.uniform(0, 1))

    def check(self, project, table):
        project.assert_undisturbed(reference=self.reference)
        if spec.load(project.file).search:
            self._table = self._table or project.ask("run", "--store", project.folder / "undisturbed").out
            assert table == self._table
        self.say(f"{len(project.rows())} trials as if undisturbed; kills so far: {dict(self.kills)}")

    def reference(self, trial):
        if trial.id not in self._references:
            self._references[trial.id] = simulate(trial)
        return self._references[trial.id]

    def say(self, text):
        print(f"{time.strftime('%X')} {self.name}: {text}", flush=True)


def compile_kernels(project):
    """Numba's cache may be empty, and workers that are killed within seconds would never fill it."""
    sweep = spec.load(project.file)
    for planned in sweep.trials:
        monna.Simulation(sweep.trial(planned)).advance()


def training_workers(project, launch):
    """Each with the id of its run. Waits until there is one, or the launch has ended."""
    while launch.process.poll() is None:
        # Asking the store costs more than looking at the processes.
        if workers := [process for process in launch.descendants() if is_training(process)]:
            running = Experiment.find(Location(project.store), "sweep").running()
            run_ids = {int(record.tags.get("monna.pid", 0)): record.run_id for record in running}
            if training := [(worker, run_ids[worker.pid]) for worker in workers if worker.pid in run_ids]:
                return training
        time.sleep(0.5)
    return []


def let_compute(worker, seconds, until=lambda: False):
    """The seconds are the worker's CPU time, so that a busy machine moves no kill towards the start of a trial."""
    with suppress(psutil.NoSuchProcess):
        # One that has run out of trials computes no more.
        enough, deadline = worker.cpu_times().user + seconds, time.monotonic() + 5 * seconds
        wait_for(lambda: until() or worker.cpu_times().user >= enough or time.monotonic() > deadline)


def is_training(process):
    """Ray names a worker's process after the method that it runs."""
    with suppress(psutil.NoSuchProcess):
        return "Trainable.train" in " ".join(process.cmdline())
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=84, help="how many to kill in each sweep")
    parser.add_argument("--launchers", type=int, default=17)
    parser.add_argument("--only", choices=SWEEPS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    wanted = Counter(worker=options.workers, launcher=options.launchers)
    soaks = [Soak(name, wanted, options.seed) for name in SWEEPS if options.only in (None, name)]
    # Side by side, since a launch leaves cores idle while it starts.
    with ProcessPoolExecutor(len(soaks), multiprocessing.get_context("spawn")) as pool:
        kills = sum(pool.map(Soak.run, soaks), Counter())
    print(f"Passed, with {kills['worker']} workers and {kills['launcher']} launchers killed.")


if __name__ == "__main__":
    main()
