"""The fonts of the figures: a small cut of matplotlib's, and any other that a label needs.

Each PDF embeds its letters, and to cut them from the whole font is slow.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from fontTools import subset
from matplotlib import font_manager

FAMILIES = ["DejaVu Sans Cut", "DejaVu Sans"]
"""What the first lacks comes from the second."""

# ASCII, Latin-1, and the dashes, marks and symbols that figures use.
_LETTERS = [*range(0x20, 0x7F), *range(0xA0, 0x100), *map(ord, "ε–—‘’“”†‡…−≤≥")]
_FAMILY_NAMES = (1, 4, 16)


@cache
def install() -> TemporaryDirectory[str]:
    """The cache keeps the file for as long as the process lives."""
    options = subset.Options(legacy_kern=True, notdef_outline=True, name_IDs=["*"])
    # The `kern` table has the same pairs as GPOS, and is much quicker to cut.
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    cutter, folder = subset.Subsetter(options), TemporaryDirectory(prefix="monna-")
    cutter.populate(unicodes=_LETTERS)
    with subset.load_font(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), options) as font:
        cutter.subset(font)
        for name in font["name"].names:
            if name.nameID in _FAMILY_NAMES:
                name.string = FAMILIES[0]
        font.save(file := Path(folder.name, "cut.ttf"))
    font_manager.fontManager.addfont(file)
    return folder


def covering(text: str) -> tuple[list[str], str]:
    """The families that write the text, and its letters that no font on this machine has."""
    families = list(FAMILIES)
    lacking = {letter for letter in text if letter.isprintable() and ord(letter) not in _LETTERS}
    if lacking:
        lacking = _not_in(FAMILIES[-1], lacking)
    if lacking:
        for family in _installed():
            if (rest := _not_in(family, lacking)) != lacking:
                families.append(family)
            if not (lacking := rest):
                break
    return families, "".join(sorted(lacking))


def _not_in(family: str, letters: set[str]) -> set[str]:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    return {letter for letter in letters if not font.get_char_index(ord(letter))}


def _installed() -> list[str]:
    """The families with a regular face, those without serifs first."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and misses those that are installed later.
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(file)
    regular = [font for font in manager.ttflist if font.weight == 400 and font.style == "normal"]
    # The last resort has every letter, as a box.
    families = {font.name for font in regular if Path(font.fname).is_file() and "Last Resort" not in font.name}
    return sorted(families, key=lambda family: ("Sans" not in family, len(family), family))
