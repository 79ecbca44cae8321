"""How a command ends on SIGINT, SIGTERM and SIGHUP."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from monna_sweeps.errors import Interrupted, stopping_signals


def on_signals(handler: signal._HANDLER) -> None:
    for number in stopping_signals():
        signal.signal(number, handler)


def exit_at_once(number: int, frame: object) -> None:
    """Safe, since the store survives any kill. An exception raised inside torch's import would not be."""
    interrupted = Interrupted(number)
    with suppress(OSError):
        os.write(2, f"{interrupted}\n".encode())
    os._exit(interrupted.exit_code)


def raise_exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)
