"""Users' names and values in a plot: never parsed as markup, and in a font that has them."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.text import Text

_LONGEST = 36
_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_PLAIN_FACE = re.compile("sans|gothic|ipag|meiryo|hei", re.IGNORECASE)
_HEAVY_OR_THIN = re.compile("bold|black|heavy|light|thin|italic|oblique", re.IGNORECASE)


def shorten(value: Any, longest: int = _LONGEST) -> str:
    """One short line, with control characters spelled out. The ends tell long names apart."""
    text = "".join(c if c.isprintable() or c == "\u3000" else repr(c)[1:-1] for c in str(value))
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def format_value(value: Any) -> str:
    """A cell or a threshold, with no more digits than a reader needs."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value.astype("M8[s]"), "auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        unit, length = time_unit(np.array([value]))
        return f"{value / length:.4g} {unit}"
    if isinstance(value, float | np.floating):
        is_large = 1e4 <= abs(float(value)) < 1e16
        return f"{value:.1f}".removesuffix(".0") if is_large else f"{value:.5g}"
    return shorten(value)


def time_unit(durations: np.ndarray) -> tuple[str, np.timedelta64]:
    """The name and length of the longest unit that these durations fill."""
    longest = np.abs(durations).max() / np.timedelta64(1, "s")
    name = next((name for name, seconds in _SECONDS.items() if seconds <= longest), "seconds")
    return name, np.timedelta64(_SECONDS[name], "s")


def draw_literally(texts: Iterable[Text]) -> None:
    """Draw these as they are written: `$` starts no formula."""
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)
        if not text.get_text().isascii():
            usual = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            absent = {code for code in map(ord, text.get_text()) if not usual.get_char_index(code)}
            others = _families_with(frozenset(absent - {ord("\n")}))
            text.set_fontfamily([*text.get_fontfamily(), *others])


@lru_cache(1024)
def _families_with(letters: frozenset[int]) -> list[str]:
    families = []
    for path in _installed_fonts() if letters else ():
        try:
            font = font_manager.get_font(path)
            if found := {letter for letter in letters if font.get_char_index(letter)}:
                families.append(_register(path))
        except (OSError, RuntimeError):  # a font that Matplotlib cannot draw with
            continue
        if not (letters := letters - found):
            break
    return families


@cache
def _installed_fonts() -> list[str]:
    """Asked of the system, since Matplotlib's own list misses fonts installed after it was made."""

    def preference(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name
        return bool(_HEAVY_OR_THIN.search(name)), not _PLAIN_FACE.search(name), name

    paths = font_manager.findSystemFonts()
    return sorted((path for path in paths if "lastresort" not in path.lower()), key=preference)


@cache
def _register(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return str(font_manager.get_font(path).family_name)
