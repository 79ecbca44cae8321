"""All that this package uses of matplotlib beyond its public API. test_drawing.py checks each.

To lay a figure out and save it twice, matplotlib works out each axis' ticks and each text's size some twenty times.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from matplotlib.axis import Axis
from matplotlib.font_manager import FontManager
from matplotlib.text import Text

_Question = tuple[Hashable, object]
"""What a call is about, and the state that its answer depends on."""
_Answers = dict[Hashable, tuple[object, Any]]
"""For each subject, the latest state and answer. An axis reuses its ticks, so an earlier answer would be wrong."""

# A report's figures share most of their words.
_TEXT_LAYOUTS: _Answers = {}


@contextmanager
def measuring_once() -> Iterator[None]:
    """Within this a figure may be laid out and saved, but not be given other locators, formatters or tick styles."""
    with ExitStack() as stack:
        for owner, name, question, answers in _repeated():
            # A matplotlib that lacks one of them is only slower.
            if method := getattr(owner, name, None):
                setattr(owner, name, _remembering(method, question, answers))
                stack.callback(setattr, owner, name, method)
        yield


def _repeated() -> list[tuple[type, str, Callable[..., _Question], _Answers]]:
    return [
        (Text, "_get_layout", _of_text, _TEXT_LAYOUTS),
        (FontManager, "_find_fonts_by_props", _of_font, {}),
        (Axis, "_update_ticks", _of_ticks, {}),
        (Axis, "_get_ticklabel_bboxes", _of_tick_labels, {}),
    ]


def _remembering(method: Callable[..., Any], question: Callable[..., _Question], answers: _Answers) -> Any:
    def remembering(*arguments: Any, **options: Any) -> Any:
        subject, state = question(*arguments, **options)
        if (latest := answers.get(subject)) is None or latest[0] != state:
            latest = answers[subject] = (state, method(*arguments, **options))
        return latest[1]

    return remembering


def _of_text(text: Any, renderer: object) -> _Question:
    """No text of a report wraps by itself, or has its own spacing or alignment of lines."""
    alignment = (text.get_horizontalalignment(), text.get_verticalalignment())
    rotation = (text.get_rotation(), text.get_rotation_mode())
    font = hash(text.get_fontproperties())  # which can be changed, and so is no key itself
    medium = (type(renderer).__name__, text.figure.dpi)
    return (text.get_text(), font, alignment, rotation, medium), None


def _of_font(_: FontManager, properties: Hashable, *arguments: Hashable, **options: Hashable) -> _Question:
    return (hash(properties), *arguments, *options.items()), None


def _of_ticks(axis: Any) -> _Question:
    inches = (axis.axes.bbox.size / axis.figure.dpi).round(6)
    return axis, (*axis.get_view_interval(), *inches)


def _of_tick_labels(axis: Any, _: object, renderer: object = None) -> _Question:
    return axis, (*axis.get_view_interval(), axis.axes.bbox.bounds, renderer)
