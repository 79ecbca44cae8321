"""What would tell the reader of an export whose machine it came from."""

from __future__ import annotations

import getpass
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_WHOLE_PATH = re.compile(rb"(?<![\w:/.)\]])(?:~|/[\w.-]+)/[\w.-]")
_COMMON_NAMES = {"", "root", "localhost"}


class Traces:
    """The names of this host and user, the home folder, and the `folders` in which a sweep's files lie."""

    def __init__(self, folders: Iterable[Path]) -> None:
        names = {platform.node(), platform.node().partition(".")[0]}
        with suppress(KeyError, OSError):  # a container's user may have no name
            names.add(getpass.getuser())
        self._names = [
            re.compile(rf"(?<!\w){re.escape(name)}(?!\w)".encode()) for name in sorted(names - _COMMON_NAMES)
        ]
        # A folder such as /tmp is on every machine.
        self._folders = sorted({bytes(folder) for folder in (Path.home(), *folders) if len(folder.parts) > 2})

    def first_in(self, content: bytes) -> str | None:
        """One of the names or folders that the content has, if any."""
        found = [folder for folder in self._folders if folder in content]
        # A short name would turn up in binary data by chance.
        if b"\0" not in content:
            found += [match[0] for name in self._names if (match := name.search(content))]
        return found[0].decode(errors="replace") if found else None

    def may_be_in(self, text: bytes) -> bool:
        """Whether it has a trace or any whole path, since a folder may have been renamed after it was written."""
        return bool(self.first_in(text) or _WHOLE_PATH.search(text))
