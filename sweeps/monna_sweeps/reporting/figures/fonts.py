"""A small cut of matplotlib's font. Each PDF embeds its letters, and to cut them from the whole font is slow."""

from __future__ import annotations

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
