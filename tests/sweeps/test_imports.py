"""What each way into the package loads. Each runs in a new process, since this one has loaded everything."""

import subprocess
import sys

import pytest

HEAVY = {"matplotlib", "mlflow", "pandas", "ray", "torch"}
HELP = """
import sys
from contextlib import suppress
from monna_sweeps.commands import execute

with suppress(SystemExit):
    execute(["--help"])
print(*sys.modules)
"""


def test_help_loads_no_large_library():
    done = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True, check=True)
    assert not HEAVY & set(done.stdout.splitlines()[-1].split())


@pytest.mark.slow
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
