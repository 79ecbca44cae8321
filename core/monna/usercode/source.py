"""A piece of the user's code, as it counts in an id."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from monna.usercode import mentions
from monna.usercode.mentions import Mentions

INIT = "__init__.py"
SCRIPT = Path("<script>")
"""The file of a source that no plug-in holds."""


@dataclass(frozen=True)
class OwnModule:
    """A module of the user's own, as it was read. A bare folder counts as having an empty `__init__.py`."""

    name: str
    file: Path
    text: str

    @property
    def is_package(self) -> bool:
        return self.file.name == INIT

    @property
    def path_from_top(self) -> str:
        """Where Python looks for it, from a folder on its search path."""
        stem = self.name.replace(".", "/")
        return f"{stem}/{INIT}" if self.is_package else f"{stem}.py"

    def mentions(self) -> Mentions:
        return mentions.in_text(self.text, package=self.name if self.is_package else self.name.rpartition(".")[0])


@dataclass(frozen=True)
class Source:
    """A plug-in file or a script's component, with the modules of the user's own that it imports."""

    file: Path
    digest: str
    """The hash of its code and of those modules."""
    text: str = field(default="", compare=False, repr=False)
    modules: Mapping[str, OwnModule] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of_plugin(cls, file: Path, text: str, modules: Mapping[str, OwnModule]) -> "Source":
        return cls(file, _digest(text, {name: module.text for name, module in modules.items()}), text, modules)

    @classmethod
    def without_text(cls, file: Path, fingerprint: str, modules: Mapping[str, OwnModule]) -> "Source":
        """A fingerprint is blind to comments and layout, and so is this digest."""
        texts = {name: mentions.syntax_of(module.text) for name, module in modules.items()}
        return cls(file, _digest(fingerprint, texts), "", modules)

    def files(self) -> dict[str, Path]:
        """It and its modules, each under the path from its folder at which it would find them."""
        return {path: module.file for path, module in self._with_text().items()}

    def texts(self) -> dict[str, str]:
        """Their texts, under the same paths."""
        return {path: module.text for path, module in self._with_text().items()}

    def _with_text(self) -> dict[str, OwnModule]:
        found = {self.file.name: OwnModule(self.file.stem, self.file, self.text)}
        found |= {module.path_from_top: module for module in self.modules.values()}
        return {path: module for path, module in found.items() if module.text}


def _digest(code: str, modules: Mapping[str, str]) -> str:
    whole = "".join([code, *(f"\0{name}\0{text}" for name, text in modules.items())])
    return hashlib.sha256(whole.encode()).hexdigest()
