"""`monna init`: the starter, and the studies and examples that are installed with the package."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path, PurePath

from monna_sweeps.errors import InputError

# Of cluster.yaml.
_NO_IMAGE, _OWN_FOLDER = "ami-REPLACE-ME", "~/monna: ."
_IMAGE_NAME = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"


def write(file: Path, name: str | None) -> list[Path]:
    """`file`, and beside it the plug-ins and data that it names. Nothing is overwritten."""
    first, beside = ((files("monna_sweeps") / "starter.yaml").read_bytes(), {}) if name is None else _shipped(name)
    wanted = {file: first}
    try:
        for other, content in beside.items():
            if (path := file.parent / other) == file or (path.exists() and path.read_bytes() != content):
                raise InputError(f"{name} needs a file {path} of its own, and that name is taken. Use another folder.")
            if not path.exists():
                wanted[path] = content
        file.parent.mkdir(parents=True, exist_ok=True)
        for path, content in wanted.items():
            with path.open("xb") as stream:
                stream.write(content)
    except OSError as error:
        raise InputError(f"Cannot create {error.filename or file}: {error.strerror}.") from None
    return list(wanted)


def lacking(file: Path) -> list[str]:
    """What the user has to supply before a file that `write` has made can be used, in sentences."""
    text, steps = file.read_text(errors="replace"), []
    if _NO_IMAGE in text:
        steps.append(
            f"Before `ray up`, replace {_NO_IMAGE} in it with the id of a machine image. AWS has another in each "
            "region, and renews them often. This prints the current one, for the `region` that the file names:\n"
            f"  aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name {_IMAGE_NAME}"
        )
    if _OWN_FOLDER in text and not Path("core", "monna").is_dir():
        steps.append(
            "The nodes install monna from the folder in which you run `ray up`, so that must be a clone of it."
        )
    return steps


def _shipped(name: str) -> tuple[bytes, dict[str, bytes]]:
    found = {each.name: each for each in files("monna_shipped").iterdir() if each.is_file()}
    # Of a sweep and its plug-in with one stem, that stands for the sweep.
    stems = {PurePath(each).stem: each for each in sorted(found, key=lambda each: each.endswith(".yaml"))}
    if (chosen := stems.get(name, name)) not in found:
        raise InputError(f"--from {name}: nothing of that name ships. Choose from: {', '.join(sorted(stems))}.")
    content = found[chosen].read_bytes()
    words = re.findall(r"[\w.]+", re.sub(r"#.*", "", content.decode())) if chosen.endswith(".yaml") else []
    return content, {word: found[word].read_bytes() for word in words if word in found and word != chosen}
