"""The `monna` command."""

import atexit
import gc
import os
import sys

from monna_sweeps.commands.app import app
from monna_sweeps.commands.signals import exit_at_once, on_signals
from monna_sweeps.console import say
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.store import variables

_ONLY_READING = {"plan", "status", "results"}


def execute(arguments: list[str]) -> None:
    """Run one command. It ends by raising SystemExit."""
    try:
        app(arguments, prog_name="monna")
    except (InputError, ServiceError) as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)


def main() -> None:
    on_signals(exit_at_once)
    variables.set_for_good()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch and MLflow makes a million lasting objects. Scanning them, then and at exit, takes seconds.
    gc.set_threshold(500_000)
    # Registered before any library's handler, so that it runs after them all.
    atexit.register(_skip_teardown)
    is_done_reading = False
    try:
        execute(sys.argv[1:])
    except SystemExit as end:
        is_done_reading = not end.code and bool(_ONLY_READING & set(sys.argv[1:2]))
        raise
    finally:
        if not is_done_reading:
            atexit.unregister(_skip_teardown)
        gc.freeze()


def _skip_teardown() -> None:
    """Unloading torch takes a fifth of a second, which a command that has written no file can save."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
