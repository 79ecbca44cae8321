"""The ways a command ends early, each with its exit code, and an error in one line."""

import re
import signal

_FRAME = re.compile(r'^ +File ".*", line \d+, in .*\n(?:  .*\n)*', re.MULTILINE)
_LONGEST_GIST = 400


class InputError(ValueError):
    """The sweep file or an option is wrong. Nothing was changed."""

    exit_code = 2


class ServiceError(RuntimeError):
    """The store or Ray let the sweep down. What was saved is kept."""

    exit_code = 1


class Superseded(RuntimeError):
    """A worker was given up for lost, and another has its trial. It must write no more."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. Run the same command again to resume.")
        self.exit_code = 128 + number


def stopping_signals() -> list[int]:
    """A hang-up is none under `nohup`, or on Windows."""
    hears_hang_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hears_hang_up else [])]


def gist(error: str) -> str:
    """A traceback's type and message, however many lines that has. Of any other text, its last line."""
    *frames, message = _FRAME.split(error.strip())
    line = " ".join((message if frames else message.rpartition("\n")[2]).split())
    half = _LONGEST_GIST // 2
    return line if len(line) <= _LONGEST_GIST else f"{line[:half]} ... {line[-half:]}"
