"""The ways that people write values, each as SQL that gives a `cell`'s value, or else NULL."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    kind: str
    sql: str
    convention: str | None = None  # what sets it apart from the other format of its kind


def _sql_list(texts: list[str]) -> str:
    return "[" + ", ".join(f"'{text}'" for text in texts) + "]"


TRIMMED = "trim(replace(cell, chr(160), ' '), ' ' || chr(9) || chr(13) || chr(10))"
TEXT = f"nullif(nfc_normalize({TRIMMED}), '')"
# Spreadsheets turn the code 01234 into 1234, and pandas turns 7 into 7.0 beside a gap.
CODE = rf"regexp_replace({TEXT}, '^0*(\d+)(\.0+)?$', '\1')"

# "None" or "-" can be a category's name, so text has fewer ways to be missing than numbers have.
_NO_TEXT = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan"]
_NO_VALUE = [*sorted({text.lower() for text in _NO_TEXT}), "", "none", "nat", "?", "-", ".", r"\n"]
TEXT_OR_MISSING = f"CASE WHEN NOT {TRIMMED} IN {_sql_list(_NO_TEXT)} THEN {TEXT} END"
IS_MISSING = f"(cell IS NULL OR lower({TRIMMED}) IN {_sql_list(_NO_VALUE)})"

HAS_ZONE = r"regexp_matches(cell, '^\s*\d{4}-\d\d-\d\d[T ]\d\d:.*(Z|UTC|[-+][\d:]+)\s*$')"
IS_ZERO_PADDED = r"regexp_matches(cell, '^ *0\d+ *$')"
IS_NUMBER_WITH_UNIT = rf"""regexp_full_match({TRIMMED},
    '[<>]? ?[-+]?\d+([.,]\d{{3}})*([.,]\d+)? ?[^\d\s]{{0,8}}|[A-Z]{{3}} -?[\d.,]+[.,]\d\d')"""


def _formatted_number(decimal: str, thousands: str) -> str:
    """A number with thousands marks, a currency or per cent sign, or an accountant's minus."""
    mark = f"[{thousands} ''\u2019]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}})"
    size = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    amount = rf"(\p{{Sc}} ?)?{size}( ?[%\p{{Sc}}])?"
    plain = "translate(cell, '\u2212\u00a0\u202f', '-  ')"  # typeset minus and spaces
    digits = rf"replace(regexp_replace({plain}, '^[^\d{decimal}]+|\D+$|{mark}', '', 'g'), ',', '.')"
    return rf"""CASE
        WHEN regexp_full_match({plain}, '\s*((\p{{Sc}}?[-+])?{amount}|{amount}-|\({amount}\))\s*')
        THEN TRY_CAST({digits} AS DOUBLE)
            * if(regexp_matches({plain}, '^\D*[-(]|-\s*$'), -1, 1)
            / if(contains(cell, '%'), 100, 1)
        END"""


# A bare cast is tried first because it is quick. It would also take "2024_01" for 202401.
_PLAIN_POINT = "CASE WHEN NOT contains(cell, '_') THEN TRY_CAST(cell AS DOUBLE) END"
_PLAIN_COMMA = """CASE WHEN NOT contains(cell, '_') AND NOT contains(cell, '.')
    THEN TRY_CAST(replace(cell, ',', '.') AS DOUBLE) END"""

# For a column that looks like numbers in these conventions: the convention that it shows if this
# cheap SQL reads all of it. Whole numbers show none.
# The comparisons spare most cells the pattern, which costs more than the cast.
_UNPADDED = """CASE WHEN (starts_with(cell, ' ') OR cell >= '00' AND cell < '0:')
    AND regexp_matches(cell, '^ *0[0-9]') THEN NULL ELSE {} END"""
SHORTCUTS = {
    ("point",): Format("number", _UNPADDED.format(_PLAIN_POINT), "point"),
    ("comma",): Format("number", _UNPADDED.format(_PLAIN_COMMA), "comma"),
    ("point", "comma"): Format(
        "number", _UNPADDED.format(f"CASE WHEN NOT contains(cell, '.') THEN {_PLAIN_POINT} END")
    ),
}

_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b {y}", "%d %B {y}", "%b %d {y}", "%B %d {y}"]


def _date(layouts: list[str]) -> str:
    """A date in one of `layouts`, where a space stands for any separator, with any time of day."""
    # %Y would take "24" for the year 24, so two-digit years are tried first.
    dates = dict.fromkeys(layout.format(y=year) for year in ("%y", "%Y") for layout in layouts)
    formats = _sql_list([date + time for date in dates for time in _TIMES])
    parts = r"'^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)[T, ]*'"
    return rf"try_strptime(trim(regexp_replace({TRIMMED}, {parts}, '\1 \2 \3 ')), {formats})"


def _datetime(layout: str, dotted: str) -> str:
    return rf"""CASE
        WHEN {HAS_ZONE}
            THEN TRY_CAST({TRIMMED} AS TIMESTAMPTZ)::TIMESTAMP
        WHEN regexp_matches(cell, '^\s*\d{{4}}-\d\d-\d\d([T ][\d:.]+)?\s*$')
            THEN TRY_CAST(cell AS TIMESTAMP)
        WHEN regexp_matches(cell, '^\s*\d{{4}}[-/.]\d\d?[-/.]\d') THEN {_date(["%Y %m %d"])}
        WHEN regexp_matches(cell, '^\s*\d\d?[-/]\d\d?[-/](\d\d|\d{{4}})(\D|$)')
            THEN {_date([layout])}
        WHEN regexp_matches(cell, '^\s*(\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d)([T, ]|$)')
            THEN {_date([dotted])}
        WHEN regexp_matches(cell, '^\s*(\d\d?[-/. ]+\pL+|\pL+[-/. ]+\d\d?)[-/., ]+\d\d')
            THEN {_date(_NAMED_MONTHS)}
        END"""


_DAY_FIRST, _MONTH_FIRST = "%d %m {y}", "%m %d {y}"
_BOOLEAN = f"CASE lower({TRIMMED}) WHEN 'true' THEN true WHEN 'false' THEN false END"
_DURATION = r"""CASE WHEN regexp_full_match(cell, ' *(-?\d+ days?,? )?[-+]?\d+:\d\d(:[\d.]+)? *')
    THEN epoch_us(TRY_CAST(translate(cell, ',+', '') AS INTERVAL)) END"""

FORMATS = (
    Format("number", f"coalesce({_PLAIN_POINT}, {_formatted_number('.', ',')})", "point"),
    Format("number", f"coalesce({_PLAIN_COMMA}, {_formatted_number(',', '.')})", "comma"),
    Format("datetime", _datetime(_DAY_FIRST, dotted=_DAY_FIRST), "day-first"),
    Format("datetime", _datetime(_MONTH_FIRST, dotted=_DAY_FIRST), "month-first"),
    Format("boolean", _BOOLEAN),
    Format("duration", _DURATION),
)
