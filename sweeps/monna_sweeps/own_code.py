"""monna's own source files. A checkout changes without a new version number, so only their text tells it apart."""

from pathlib import Path

import monna


def own_files() -> list[Path]:
    packages = [Path(monna.__file__).parent, Path(__file__).parent]
    return [file for package in packages for file in sorted(package.rglob("*.py"))]
