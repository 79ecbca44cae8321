"""A report's folder: it holds one report, and whatever else the user keeps there."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path

from monna_sweeps.errors import InputError

PAGE = "report.html"
_MANIFEST = ".monna-report.json"
"""The file that lists those of the last report, each with the hash that it was written with."""


def save(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def replace_report(files: Mapping[str, bytes], folder: Path) -> list[str]:
    """Put these files in the place of the folder's report, and return a warning for each edited file of that one."""
    try:
        earlier = _earlier_report(folder)
        if taken := [name for name in files if name not in earlier and (folder / name).exists()]:
            raise InputError(
                f"{folder / taken[0]} is not from an earlier report, and this one would overwrite it. "
                "Move that file, or choose another --out."
            )
        warnings = []
        for name, digest in earlier.items():
            file = folder / name
            if _digest(file.read_bytes()) == digest:
                file.unlink()
            elif name in files:
                warnings.append(f"{file} was edited, so that version is kept as {_set_aside(file).name}.")
            else:
                warnings.append(f"{file} was edited, so it stays, but it is no part of this report.")
        # The manifest goes first, so that the next report knows the files of an interrupted one.
        manifest = json.dumps({name: _digest(content) for name, content in files.items()}, indent=1)
        save({_MANIFEST: manifest.encode(), **files}, folder)
    except OSError as error:
        raise InputError(f"Cannot write the report to {folder}: {error.strerror}.") from None
    return warnings


def _earlier_report(folder: Path) -> dict[str, str]:
    """Return those of its files that are still there, and that lie where a report puts its files."""
    paths = [folder / PAGE, *folder.glob("tables/*"), *folder.glob("figures/*")]
    present = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    try:
        written = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        # Release 73b3b95 wrote no manifest, and copying a folder often loses a hidden file.
        named = _named_by_page(folder) if PAGE in present else set()
        return {name: _digest((folder / name).read_bytes()) for name in present if name in named}
    return {name: written[name] for name in present if name in written}


def _named_by_page(folder: Path) -> set[str]:
    page = (folder / PAGE).read_text(encoding="utf-8", errors="replace")
    if ": monna report</title>" not in page:
        return set()
    names = {PAGE, "tables/curves.csv"}
    names |= {f"{stem}.{form}" for stem in re.findall(r"(tables/[\w-]+)\.csv, ", page) for form in ("csv", "md", "tex")}
    return names | {
        f"{stem}.{form}" for stem in re.findall(r"(figures/[\w-]+)\.png, ", page) for form in ("png", "pdf")
    }


def _digest(content: bytes) -> str:
    # Git may convert line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _set_aside(file: Path) -> Path:
    """Rename the file to the first free one of NAME.edited-1, NAME.edited-2 and so on."""
    names = (file.with_stem(f"{file.stem}.edited-{number}") for number in itertools.count(1))
    return file.rename(next(name for name in names if not name.exists()))
