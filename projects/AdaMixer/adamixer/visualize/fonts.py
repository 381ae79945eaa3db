"""Finding a font for names in any script."""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

USUAL = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))  # wider than Pillow's


def font_for(text: str) -> str:
    """The usual font's file if it has every character, or else an installed one that does."""
    if _characters(USUAL).issuperset(map(ord, "".join(text.split()))):
        return USUAL
    # With the digits, so that every score of a class comes in one font and is searched for once.
    return _search(frozenset(map(ord, "".join(text.split()) + "0123456789")))


def fit_fonts(figure: Figure) -> None:
    for text in figure.findobj(Text):
        if (font := font_for(text.get_text())) != USUAL:
            text.get_fontproperties().set_file(font)


@cache
def _search(wanted: frozenset[int]) -> str:
    return next((font for font in _installed() if wanted <= _characters(font)), USUAL)


@cache
def _installed() -> list[str]:
    """Short names first, which puts a family's plain style before its bold italics."""
    return sorted(font_manager.findSystemFonts(), key=lambda font: (len(Path(font).stem), font))


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # such as an emoji font of bitmaps
        return frozenset()
    return frozenset(font.get_charmap())
