"""The ways a command ends early, each with its exit code."""

import signal


class InputError(ValueError):
    """The sweep file or an option is wrong. Nothing was changed."""

    exit_code = 2


class ServiceError(RuntimeError):
    """The store or Ray let the sweep down. What was saved is kept."""

    exit_code = 1


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. Run the same command again to resume.")
        self.exit_code = 128 + number
