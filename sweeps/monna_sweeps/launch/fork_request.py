"""The script that a local Ray starts for each worker. It asks `forking`'s server for one, and lasts as long as that.

It imports only a little of the standard library, to start in milliseconds.
"""

import json
import os
import socket
import sys
from contextlib import suppress

SOCKET_VARIABLE, FRESH_START_VARIABLE = "MONNA_FORK_SOCKET", "MONNA_FRESH_START"
FORKED = b"!"


def main(arguments: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as server, suppress(OSError):
        server.connect(os.environ[SOCKET_VARIABLE])
        server.sendall(json.dumps([arguments, dict(os.environ), os.getpgid(0)]).encode() + b"\n")
        if server.recv(1) == FORKED:
            server.recv(1)
            return
    # The server has declined, or is gone. A worker that starts afresh either works or reports what is wrong.
    os.execv(sys.executable, [sys.executable, os.environ[FRESH_START_VARIABLE], *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
