"""`make soak`: kill workers and launchers at random moments, and check that every sweep ends as if undisturbed."""

import argparse
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from tests.sweeps.project import Project, is_alive, wait_for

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
LAUNCHER_SHARE = 1 / 6
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM]


def training_workers(project, launch):
    experiment = Experiment.find(Location(project.store), "sweep")
    pids = {int(record.tags.get("monna.pid", 0)) for record in experiment.running()} if experiment else set()
    return [process for process in launch.descendants() if process.pid in pids and is_alive(process)]


def disturb(project, launch, draw, kills, wanted):
    """Until the launch ends or has been killed, or the kills are enough. Returns the processes that it started."""
    started = set()
    while launch.process.poll() is None and wanted - kills:
        is_launchers_turn = draw.random() < LAUNCHER_SHARE or kills["worker"] >= wanted["worker"]
        if is_launchers_turn and not started and draw.random() < 0.5:
            time.sleep(draw.uniform(0, 15))  # while the store is made, or Ray starts
            workers = []
        else:
            while launch.process.poll() is None and not (workers := training_workers(project, launch)):
                time.sleep(0.3)
            time.sleep(draw.uniform(0, 2))
        started |= set(launch.descendants())
        if launch.process.poll() is not None:
            break
        if is_launchers_turn:
            launch.process.send_signal(draw.choice(SIGNALS))
            kills["launcher"] += 1
            break
        with suppress(psutil.NoSuchProcess):
            (worker := draw.choice(workers)).send_signal(draw.choice(SIGNALS))
            kills["worker"] += 1
            wait_for(lambda worker=worker: not is_alive(worker))
    return started


def finish_despite_kills(project, draw, kills, wanted):
    while True:
        launch = project.start()
        started = disturb(project, launch, draw, kills, wanted)
        ended = launch.wait()
        wait_for(lambda started=started: not any(map(is_alive, started)))
        if ended.code == 0:
            return ended.out
        # Three deaths in a row fail a trial, and the next launch tries it again.
        assert ended.code in (-signal.SIGKILL, -signal.SIGTERM, 143) or "Its process died 3 times" in ended.err, (
            ended.err
        )


def soak(text, draw, wanted):
    """The same sweep in new folders, until it has had its kills."""
    kills, expected = Counter(), None
    while wanted - kills:
        project = Project(Path(mkdtemp(prefix="soak-")))
        print(f"  in {project.folder}, which stays if a check fails", flush=True)
        project.write(text + CADENCE)
        try:
            table = finish_despite_kills(project, draw, kills, wanted)
            project.assert_undisturbed()
            if spec.load(project.file).search:
                expected = expected or project.ask("run", "--store", project.folder / "undisturbed").out
                assert table == expected
            print(f"  {len(project.rows())} trials as if undisturbed; kills so far: {dict(kills)}", flush=True)
        finally:
            project.close()
        shutil.rmtree(project.folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=84, help="how many to kill in each sweep")
    parser.add_argument("--launchers", type=int, default=17)
    parser.add_argument("--only", choices=SWEEPS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    for name in [options.only] if options.only else SWEEPS:
        print(name, flush=True)
        soak(SWEEPS[name], draw, Counter(worker=options.workers, launcher=options.launchers))


if __name__ == "__main__":
    main()
