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
"""The hash of each file as the last report wrote it."""

_TABLES = re.compile(
    r"accuracy|test_\w+|backdoor|breakdown|differences|selection|scores|metrics|graphs|byzantine-weight|trust|recall"
    r"|costs|gaps"
)
_FIGURES = re.compile(
    r"(.*-by-(round|f|simulated-time|uplink-bits|downlink-bits|epsilon)|worst-case|graph|recall|sender-weights"
    r"|update-pca)(-.*)?(_\d+)?"
)


def save(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def replace_report(files: Mapping[str, bytes], folder: Path) -> list[str]:
    """Put these files in the place of the folder's report. Returns a warning for each file of it that was edited."""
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
    """Those of its files that are still there, each with the hash that it was written with."""
    paths = [folder / PAGE, *folder.glob("tables/*"), *folder.glob("figures/*")]
    present = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
    try:
        written = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        written = {name: _digest(present[name].read_bytes()) for name in _recognised(present)}
    return {name: written[name] for name in present if name in written}


def _recognised(present: Mapping[str, Path]) -> set[str]:
    """Without a manifest: the page, the files that it names, and those that bear the marks of a report before it."""

    def content(name: str) -> bytes:
        return present[name].read_bytes() if name in present else b""

    names: set[str] = set()
    if b": monna report</title>" in (page := content(PAGE)):
        names.add(PAGE)
        for stem in re.findall(r"(?:tables|figures)/[\w-]+(?=\.csv, |\.png, )", page.decode(errors="replace")):
            names |= _forms(stem)
    if b"method,attack,metric,against,x,mean,sd,seeds" in content("tables/curves.csv").partition(b"\n")[0]:
        names.add("tables/curves.csv")
    for stem in {name.rpartition(".")[0] for name in present}:
        if not _forms(stem) <= present.keys():
            continue
        if _TABLES.fullmatch(stem.removeprefix("tables/")):
            is_ours = content(f"{stem}.tex").startswith(rb"% Needs \usepackage{booktabs}.")
        else:
            # Left to itself, matplotlib dates a PDF.
            pdf = content(f"{stem}.pdf") if _FIGURES.fullmatch(stem.removeprefix("figures/")) else b""
            is_ours = b"(Matplotlib" in pdf and b"/CreationDate" not in pdf
        if is_ours:
            names |= _forms(stem)
    return names & present.keys()


def _forms(stem: str) -> set[str]:
    suffixes = ("csv", "md", "tex") if stem.startswith("tables/") else ("png", "pdf")
    return {f"{stem}.{suffix}" for suffix in suffixes}


def _digest(content: bytes) -> str:
    # Git may convert line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _set_aside(file: Path) -> Path:
    names = (file.with_stem(f"{file.stem}.edited-{number}") for number in itertools.count(1))
    return file.rename(next(name for name in names if not name.exists()))
