"""The ways a command ends early, each with its exit code, and an error in one line."""

import re
import signal

_FRAME = re.compile(r'^ +File ".*", line \d+, in .*\n(?:  .*\n)*', re.MULTILINE)
_LONGEST_GIST = 400


class InputError(ValueError):
    """The sweep file, an option or an argument is wrong. Nothing was changed, and a command exits with 2."""

    exit_code = 2


class ServiceError(RuntimeError):
    """The store or Ray failed. What was saved is kept, and a command exits with 1."""

    exit_code = 1


class Superseded(RuntimeError):
    """A worker was given up for lost, and another has its trial. It must write no more."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. Run the same command again to resume.")
        self.exit_code = 128 + number


def stopping_signals() -> list[int]:
    """Return the signals that stop a sweep. A hang-up is not among them under `nohup`, or on Windows."""
    signals: list[int] = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def gist(error: str) -> str:
    """Return a traceback's type and message as one line, or the last line of any other text."""
    *frames, message = _FRAME.split(error.strip())
    line = " ".join((message if frames else message.rpartition("\n")[2]).split())
    half = _LONGEST_GIST // 2
    return line if len(line) <= _LONGEST_GIST else f"{line[:half]} ... {line[-half:]}"
