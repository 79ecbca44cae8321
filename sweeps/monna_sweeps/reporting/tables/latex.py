"""A table as a booktabs `tabular` that pdfLaTeX compiles, whatever its labels hold."""

from __future__ import annotations

import re
import unicodedata

from monna_sweeps.reporting.analysis.scores import DIVERGED, EDGE, INCOMPLETE, SPARED, TRUSTED
from monna_sweeps.reporting.tables.table import Entry, Table

_MARKS = {INCOMPLETE: "*", DIVERGED: r"\dagger", EDGE: r"\ddagger", TRUSTED: r"\S", SPARED: r"\P"}
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi"
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_MATHS = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχ", _GREEK.split(), strict=True)),
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", _CAPITALS.split(), strict=True)),
    **{"ψ": "psi", "ω": "omega", "±": "pm", "×": "times", "÷": "div", "≤": "leq", "≥": "geq", "∞": "infty", "→": "to"},
}
_SYMBOLS = {
    **{symbol: f"\\{symbol}" for symbol in "#$%&_{}"},
    # After a line break, these would be read as its options.
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},
    **{symbol: f"$\\{name}$" for symbol, name in _MATHS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": r"\textendash{}",
    "−": "$-$",
    "—": r"\textemdash{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def as_latex(table: Table) -> str:
    comments = [r"Needs \usepackage{booktabs}.", _escaped(table.caption), *map(_footnote, table.footnotes)]
    lines = [f"% {comment}" for comment in comments]
    alignments = "".join("r" if is_numeric else "l" for is_numeric in table.numeric)
    lines.append(rf"\begin{{tabular}}{{{alignments}}}")
    lines += [r"\toprule", " & ".join(map(_escaped, table.header)) + r" \\"]
    for block in table.blocks:
        lines += [r"\midrule", *(" & ".join(map(_entry, row)) + r" \\" for row in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]) + "\n"


def lacking(table: Table) -> set[str]:
    """Return the letters of the table that pdfLaTeX has no font for, and that appear as code points."""
    texts = [*table.header, *(entry.text + entry.remark for row in table.rows for entry in row)]
    return {letter for letter in set("".join(texts)) if _letter(letter).startswith("(U+")}


def _entry(entry: Entry) -> str:
    text = rf"\textbf{{{_escaped(entry.text)}}}" if entry.is_best else _escaped(entry.text)
    return text + _raised(entry.marks) + _escaped(entry.aside)


def _footnote(text: str) -> str:
    return _raised(text[0]) + _escaped(text[1:])


def _raised(marks: str) -> str:
    return f"$^{{{''.join(_MARKS[mark] for mark in marks)}}}$" if marks else ""


def _escaped(text: str) -> str:
    # LaTeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(_letter, text)))


def _letter(letter: str) -> str:
    if letter in _SYMBOLS:
        return _SYMBOLS[letter]
    if letter.isascii() and letter.isprintable():
        return letter
    parts = unicodedata.normalize("NFD", letter)
    base, accent = parts[0], parts[1:]
    if base.isascii() and base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    return f"(U+{ord(letter):04X})"  # pdfLaTeX would stop at a letter that it has no font for
