"""On PYTHONPATH, this notes and blocks every attempt by a Python process to leave loopback."""

import os
import sys
from pathlib import Path

LOG = Path(os.environ["MONNA_TEST_NETWORK_LOG"])


def watch(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else "localhost"
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    is_loopback = host in ("127.0.0.1", "::1", "localhost", None)
    with LOG.open("a") as log:
        log.write(f"{'loopback' if is_loopback else 'OUTSIDE'} {event} {host!r} {sys.argv[:1]}\n")
    if not is_loopback:
        raise OSError(f"the test blocks {host!r}")


sys.addaudithook(watch)
