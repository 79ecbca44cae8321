"""The `monna` command."""

import sys

from monna_sweeps.commands.app import app
from monna_sweeps.commands.signals import exit_at_once, on_signals
from monna_sweeps.console import say
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.store import variables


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
    execute(sys.argv[1:])
