"""What each way into the package loads. Each runs in a new process, since this one has loaded everything."""

import math
import subprocess
import sys

import pytest

from tests.sweeps.test_results import runners

HEAVY = {"matplotlib", "mlflow", "pandas", "ray", "torch"}
HELP = """
from contextlib import suppress
from monna_sweeps.commands import execute

with suppress(SystemExit):
    execute(["--help"])
"""
DRIVER = """
sys.modules.update(mlflow=None, wandb=None)
from monna_sweeps.launch import cluster, driver, tuning
"""
OLD_PATHS = """
import monna_sweeps.location
from monna_sweeps import messages, tables
from monna_sweeps.launch import Driver, driver_process
from monna_sweeps.launch.driver import Launcher
from monna_sweeps.store import location

assert monna_sweeps.location is location and Driver is driver_process.DriverProcess
assert not hasattr(messages, "absent")
"""


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [(HELP, HEAVY), (DRIVER, {"mlflow", "torch"}), (OLD_PATHS, HEAVY)],
    ids=["help", "driver", "old paths"],
)
def test_only_what_is_needed_is_loaded(program, unwanted):
    listing = "print(*(name for name, module in sys.modules.items() if module))"
    done = subprocess.run([sys.executable, "-c", f"import sys\n{program}\n{listing}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not unwanted & set(done.stdout.splitlines()[-1].split())


def test_reading_an_embedded_store_loads_no_mlflow(project):
    project.write("trial: {n: 3, rounds: 2}")
    runners(project)[0].advance(math.inf)
    program = f"""
import sys
from contextlib import suppress
sys.modules.update(dict.fromkeys(["mlflow.entities", "sqlalchemy", "scipy", "sklearn", "pandas", "ray", "matplotlib"]))
from monna_sweeps.commands import execute

for command in (["status"], ["plan"], ["results"], ["results", "--history"]):
    with suppress(SystemExit):
        execute([*command, {str(project.file)!r}, "--store", {str(project.store)!r}])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "1 trials: 1 finished" in done.stdout and "train_loss" in done.stdout


def test_a_reading_command_leaves_with_all_its_output_and_no_temporary_folder(project, tmp_path):
    (project.folder / "untidy.py").write_text("import tempfile\nfolder = tempfile.TemporaryDirectory(prefix='left-')")
    project.write("plugins: [untidy.py]\ntrial: {n: 3, rounds: 2}")
    project.environment["TMPDIR"] = str(tmp_path)
    ended = project.start("status").wait()
    assert (ended.code, list(tmp_path.glob("left-*"))) == (0, [])
    assert ended.out == project.ask("status").out
    project.write("trial: {nn: 3}")
    assert project.start("status").wait().code == 2


def test_a_program_that_uses_mlflow_itself_keeps_its_settings(project):
    project.write("trial: {n: 3, rounds: 2}")
    project.train()
    program = f"""
import logging, os
import monna_sweeps

monna_sweeps.run({str(project.file)!r}, store={str(project.store)!r}, overrides=["name=copied"])
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as retries

assert retries.get() == retries.default > 0
assert logging.getLogger("mlflow").isEnabledFor(logging.INFO)
print(sorted(name for name in os.environ if name.startswith(("MLFLOW", "PGCONNECT"))))
"""
    environment = project.environment | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "77"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert done.stdout == "['MLFLOW_HTTP_REQUEST_TIMEOUT']\n", done.stderr
