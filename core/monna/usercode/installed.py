"""Telling the user's own modules, which count in ids, from published libraries, which do not."""

import base64
import hashlib
import json
import sys
from functools import lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path

INIT = "__init__.py"

# These are libraries however they were installed, as torch is when it is built from source.
_LIBRARIES = {
    *sys.stdlib_module_names,
    *("monna", "monna_sweeps", "PIL", "matplotlib", "mlflow", "networkx", "numba", "numpy", "pandas", "pydantic"),
    *("ray", "scipy", "sklearn", "torch", "torchvision"),
}


class Overriding:
    """Marks a finder that serves recorded texts, and so says nothing of what is installed."""


def own_file(module: str, beside: Path | None = None) -> Path | None:
    """The file of a module of the user's own, which Python can import or which lies in the folder `beside`.

    What Python can import wins, so that a file named torch.py beside a plug-in changes nothing. A folder with no
    `__init__.py` counts as having one.
    """
    top, *rest = module.split(".")
    files = (_file_at(place.joinpath(*rest)) for place in _own_places(top, beside))
    return next(filter(None, files), None)


def is_importable(module: str) -> bool:
    """A script and a notebook are not."""
    top = module.partition(".")[0]
    return top in _LIBRARIES or _spec(top) is not None


def look_again() -> None:
    """A library may have been edited or installed anew."""
    _is_published.cache_clear()


def _own_places(top: str, beside: Path | None) -> list[Path]:
    """Where the top-level module or package is, without a suffix. Bare folders of one name make up one package."""
    if top in _LIBRARIES or not _is_a_name(top):
        return []
    nearby = [beside / top] if beside else []
    if (spec := _spec(top)) is None:
        return nearby
    if spec.origin is None:
        folders = [Path(folder).resolve() for folder in spec.submodule_search_locations or ()]
        return nearby + [folder for folder in folders if not _is_published(folder)]
    origin = Path(spec.origin)
    if origin.suffix != ".py" or not origin.is_file():
        return []
    place = origin.parent if origin.name == INIT else origin.with_suffix("")
    place = place.parent.resolve() / place.name
    return [place] if place in nearby or not _is_published(place) else []


def _is_a_name(top: str) -> bool:
    return bool(top) and top != "__main__" and "/" not in top


def _spec(top: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this is blind to what has been imported already."""
    finders = [finder for finder in sys.meta_path if not isinstance(finder, Overriding)] if _is_a_name(top) else []
    return next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)


def _file_at(place: Path) -> Path | None:
    for file in (place / INIT, place.parent / f"{place.name}.py"):
        if file.is_file():
            return file
    return place / INIT if place.is_dir() else None


@lru_cache(maxsize=256)
def _is_published(place: Path) -> bool:
    """Whether an installer put it there from a package index, and nobody has edited it since."""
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
