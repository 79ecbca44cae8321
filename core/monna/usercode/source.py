"""A piece of the user's code, as it counts in an id."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from monna.usercode import mentions


@dataclass(frozen=True)
class Sibling:
    """A module of the user's own that a component imports. A bare folder counts as having an empty `__init__.py`."""

    file: Path
    text: str


@dataclass(frozen=True)
class Source:
    """A plug-in file or a script's component, and the hash of its code and of its siblings' texts."""

    file: Path
    digest: str
    text: str = field(default="", compare=False, repr=False)
    siblings: Mapping[str, Sibling] = field(default_factory=dict, compare=False, repr=False)
    """By the names of their modules."""

    @classmethod
    def of_file(cls, file: Path, text: str, siblings: Mapping[str, Sibling]) -> "Source":
        return cls(file, _digest(text, {name: each.text for name, each in siblings.items()}), text, siblings)

    @classmethod
    def without_text(cls, file: Path, fingerprint: str, siblings: Mapping[str, Sibling]) -> "Source":
        """A fingerprint is blind to comments and layout, and so is this digest."""
        texts = {name: mentions.syntax_of(each.text) for name, each in siblings.items()}
        return cls(file, _digest(fingerprint, texts), "", siblings)

    def files(self) -> dict[str, Path]:
        """It and its siblings, by the paths from its folder at which it would find them."""
        return {name: each.file for name, each in self._by_path().items()}

    def texts(self) -> dict[str, str]:
        """By the same paths."""
        return {name: each.text for name, each in self._by_path().items()}

    def _by_path(self) -> dict[str, Sibling]:
        found = {self.file.name: Sibling(self.file, self.text)}
        for module, sibling in self.siblings.items():
            ending = "/__init__.py" if sibling.file.name == "__init__.py" else ".py"
            found[module.replace(".", "/") + ending] = sibling
        return {name: each for name, each in found.items() if each.text}


def _digest(code: str, siblings: Mapping[str, str]) -> str:
    whole = "".join([code, *(f"\0{name}\0{text}" for name, text in siblings.items())])
    return hashlib.sha256(whole.encode()).hexdigest()
