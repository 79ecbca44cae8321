"""The fonts of the figures: the one that comes with matplotlib, and any other that a label needs."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from matplotlib import font_manager

FAMILY = "DejaVu Sans"


def covering(text: str) -> tuple[list[str], str]:
    """Return the font families that write the text, and those of its letters that no font on this machine has."""
    families = [FAMILY]
    lacking = _not_in(FAMILY, {letter for letter in text if letter.isprintable()})
    if not lacking:
        return families, ""
    for family in _installed():
        still_lacking = _not_in(family, lacking)
        if still_lacking != lacking:
            families.append(family)
        lacking = still_lacking
        if not lacking:
            break
    return families, "".join(sorted(lacking))


def _not_in(family: str, letters: set[str]) -> set[str]:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    return {letter for letter in letters if not font.get_char_index(ord(letter))}


def _installed() -> list[str]:
    """Return the families that have a regular face, those without serifs first."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and misses those that are installed later.
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(file)
    regular = [font for font in manager.ttflist if font.weight == 400 and font.style == "normal"]
    # The last resort has every letter, as a box.
    families = {font.name for font in regular if Path(font.fname).is_file() and "Last Resort" not in font.name}
    return sorted(families, key=lambda family: ("Sans" not in family, len(family), family))
