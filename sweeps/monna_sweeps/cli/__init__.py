"""The `monna` command."""

import gc
import sys

from monna_sweeps.cli.commands import app
from monna_sweeps.cli.signals import exit_at_once, on_signals
from monna_sweeps.console import say
from monna_sweeps.errors import InputError, ServiceError


def execute(arguments: list[str]) -> None:
    """Run one command. It ends by raising SystemExit."""
    try:
        app(arguments, prog_name="monna")
    except (InputError, ServiceError) as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)


def main() -> None:
    on_signals(exit_at_once)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch and MLflow makes a million lasting objects. Scanning them, then and at exit, takes seconds.
    gc.set_threshold(500_000)
    try:
        execute(sys.argv[1:])
    finally:
        gc.freeze()
