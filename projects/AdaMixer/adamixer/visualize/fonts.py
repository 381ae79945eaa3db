"""Finding a font for names in any script. Matplotlib is slow to import, so only a search does."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MATPLOTLIB = Path(getattr(find_spec("matplotlib"), "origin", "")).parent
USUAL = str(_MATPLOTLIB / "mpl-data/fonts/ttf/DejaVuSans.ttf")  # more scripts than Pillow's has
_IN_USUAL = re.compile("[!-~\u00a1-\u024f\u0400-\u04ff…]*")  # Latin and Cyrillic


def font_for(text: str) -> str:
    """The usual font's file if it has every character, or else an installed one that does."""
    text = "".join(text.split())
    if _IN_USUAL.fullmatch(text) or _characters(USUAL).issuperset(map(ord, text)):
        return USUAL
    # With the digits, so that every score of a class comes in one font and is searched for once.
    return _search(frozenset(map(ord, text + "0123456789")))


def fit_fonts(figure: "Figure") -> None:
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        if (font := font_for(text.get_text())) != USUAL:
            text.get_fontproperties().set_file(font)


@cache
def _search(wanted: frozenset[int]) -> str:
    return next((font for font in _installed() if wanted <= _characters(font)), USUAL)


@cache
def _installed() -> list[str]:
    """Short names first, which puts a family's plain style before its bold italics."""
    from matplotlib import font_manager

    return sorted(font_manager.findSystemFonts(), key=lambda font: (len(Path(font).stem), font))


@cache
def _characters(path: str) -> frozenset[int]:
    from matplotlib import font_manager

    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # such as an emoji font of bitmaps
        return frozenset()
    return frozenset(font.get_charmap())
