"""Telling published libraries, which do not count in ids, from the user's own modules, which do."""

import base64
import hashlib
import json
import sys
from functools import lru_cache
from importlib import metadata
from pathlib import Path

ALWAYS = {
    *sys.stdlib_module_names,
    *("monna", "monna_sweeps", "PIL", "matplotlib", "mlflow", "networkx", "numba", "numpy", "pandas", "pydantic"),
    *("ray", "scipy", "sklearn", "torch", "torchvision"),
}
"""These are libraries however they were installed, as torch is when it is built from source."""


@lru_cache(maxsize=256)
def is_published(place: Path) -> bool:
    """Whether an installer put this module or package there from a package index, and nobody has edited it since."""
    distributions = metadata.distributions(path=[str(place.parent)])
    return any(_provides(each, place) and not _is_the_user_s(each, place) for each in distributions)


def _provides(distribution: metadata.Distribution, place: Path) -> bool:
    if record := distribution.read_text("RECORD"):
        return any(f"\n{place.name}{ending}" in f"\n{record}" for ending in ("/", ".py,"))
    # Debian's packages have no RECORD. Neither has the egg-info that setuptools leaves in a project's own folder.
    if not (place.parent.name in ("site-packages", "dist-packages") or distribution.read_text("METADATA")):
        return False
    return place.name in (distribution.read_text("top_level.txt") or distribution.name or "").replace("-", "_").split()


def _is_the_user_s(distribution: metadata.Distribution, place: Path) -> bool:
    # Conda's records are those of the folder in which the package was built.
    if (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return False
    # An installer records the folder, file or repository that it was given (PEP 610).
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if "vcs_info" in origin or origin.get("url", "").startswith("file:"):
        return True
    modules = [file for file in distribution.files or () if file.suffix == ".py"]
    return any(_is_edited(file) for file in modules if file.parts[0] in (place.name, f"{place.name}.py"))


def _is_edited(file: metadata.PackagePath) -> bool:
    if not (file.hash and Path(file.locate()).is_file()):
        return False
    digest = hashlib.new(file.hash.mode, file.read_binary()).digest()
    return file.hash.value not in (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())
