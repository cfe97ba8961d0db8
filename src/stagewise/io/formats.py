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
# Line ends inside a cell change with those of its file.
_ONE_LINE_END = rf"regexp_replace({TEXT}, '\r\n?', chr(10), 'g')"
CODE = rf"regexp_replace({_ONE_LINE_END}, '^0*(\d+)(\.0+)?$', '\1')"

# "None" or "-" can be a category's name, so text has fewer ways to be missing than numbers have.
_NO_TEXT = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan"]
_NO_VALUE = [*sorted({text.lower() for text in _NO_TEXT}), "", "none", "nat", "?", "-", ".", r"\n"]
TEXT_OR_MISSING = f"CASE WHEN NOT {TRIMMED} IN {_sql_list(_NO_TEXT)} THEN {TEXT} END"
IS_MISSING = f"(cell IS NULL OR lower({TRIMMED}) IN {_sql_list(_NO_VALUE)})"

IS_ZERO_PADDED = r"regexp_matches(cell, '^ *0\d+ *$')"
IS_NUMBER_WITH_UNIT = rf"""regexp_full_match({TRIMMED},
    '[<>]? ?[-+]?\d+([.,]\d{{3}})*([.,]\d+)? ?[^\d\s]{{0,8}}|[A-Z]{{3}} -?[\d.,]+[.,]\d\d')"""


# ISO codes that are also common words or names, such as ALL, PEN and TOP, are left out.
_CURRENCY_CODES = """AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HRK HUF
    IDR ILS INR ISK JPY KES KRW KWD KZT LKR MXN MYR NGN NOK NZD PHP PKR PLN QAR RMB RON RSD RUB SAR
    SEK SGD THB TRY TWD TZS UAH UGX USD VND ZAR"""
_CURRENCY_WORDS = """Euros? euros? eur usd gbp chf [DNS]kr [Kk]r S?Fr Rs Rp RM KSh Ksh TL Ft
    lei z[łl] Kč грн лв \u0440\u0443\u0431 円 元 원"""
_LETTERS = "(" + "|".join(f"{_CURRENCY_CODES} {_CURRENCY_WORDS}".split()) + ")"
_SIGN = rf"{_LETTERS} ?\p{{Sc}}|[A-Z]{{0,3}}\p{{Sc}}( ?{_LETTERS}|US|CA|AU)?"
_CURRENCY = rf"{_SIGN}|{_LETTERS}\.?|\bR\b"
CURRENCY = f"nullif(trim(regexp_extract(cell, '{_CURRENCY}'), ' .'), '')"
IS_LETTERED_CODE = r"regexp_full_match(cell, ' *[A-Z]+-?\d+ *')"
# 2011-12 is a month, unless every cell names a year and the next.
IS_SEASON = r"""(regexp_full_match(cell, '\d{4}[-/]\d\d')
    AND (TRY_CAST(cell[3:4] AS INT) + 1) % 100 = TRY_CAST(cell[6:7] AS INT))"""


def _formatted_number(decimal: str, thousands: str) -> str:
    """A number with thousands marks, a currency or per cent sign, or in an accounting format."""
    mark = f"[{thousands} ''\u2019]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}})"
    size = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    before, after = r"(¤\s*)?", r"(\s*¤)?"
    amount = rf"{before}{size}( ?%)?{after}"
    number = rf"{before}([-+]?{amount}|[-+] ¤\s*{size}|{amount}-|\(\s*{amount}\s*\)){after}"
    plain = "translate(cell, '\u2212\u2013\u2014\u00a0\u202f', '---  ')"  # typeset dashes, spaces
    plain = f"regexp_replace({plain}, '{_CURRENCY}', '¤')"
    plain = rf"regexp_replace({plain}, '(\d[{decimal}])--?', '\1')"  # 12,- has no cents
    # Those patterns are slow, and most amounts need none of them.
    plain = rf"if(regexp_full_match(cell, '[-(]?\$?[\d., %)]*'), replace(cell, '$', '¤'), {plain})"
    digits = rf"replace(regexp_replace(t, '^[^\d{decimal}]+|\D+$|{mark}', '', 'g'), ',', '.')"
    return rf"""list_transform([{plain}], lambda t: CASE
        WHEN regexp_full_match(t, '\s*{number}\s*')
        THEN TRY_CAST({digits} AS DOUBLE)
            * if(regexp_matches(t, '^\D*[-(]|-[\s¤]*$'), -1, 1)
            / if(contains(t, '%'), 100, 1)
        WHEN regexp_full_match(t, '\s*(¤\s*-+|-+\s*¤)\s*') THEN 0
        END)[1]"""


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


_YEAR = r"(1[6-9]|2[01])\d\d"  # narrow, so that the part number 4711-01 is no month
_WORDS = rf"regexp_replace({TRIMMED}, '[-/., ]+', ' ', 'g')"
_FOUND_YEAR = r"TRY_CAST(regexp_extract(cell, '\d{4}') AS INT)"

# A month, quarter or week stands for its first day.
_PERIOD = rf"""CASE
    WHEN regexp_full_match({TRIMMED}, '{_YEAR}([-/]\d\d?|M\d\d?)|\d\d?[-/]{_YEAR}')
        THEN try_strptime(replace({_WORDS}, 'M', ' '), ['%Y %m', '%m %Y'])
    WHEN regexp_full_match({_WORDS}, '\pL{{3,9}} {_YEAR}|{_YEAR} \pL{{3,9}}')
        THEN try_strptime({_WORDS}, ['%b %Y', '%B %Y', '%Y %b', '%Y %B'])
    WHEN regexp_full_match({TRIMMED}, '\pL{{3}}-\d\d')
        THEN try_strptime(replace({TRIMMED}, '-', if({TRIMMED}[5] < '4', ' 20', ' 19')), '%b %Y')
    WHEN regexp_full_match({_WORDS}, '{_YEAR} ?Q[1-4]|Q[1-4] {_YEAR}')
        THEN make_date({_FOUND_YEAR}, 3 * regexp_extract(cell, 'Q(\d)', 1)::INT - 2, 1)::TIMESTAMP
    WHEN regexp_full_match({TRIMMED}, '{_YEAR}-W\d\d')
        THEN try_strptime({TRIMMED} || ' 1', '%G-W%V %u')
    END"""

MAY_HAVE_ZONE = r"regexp_matches(cell, ':.*[-+ZC]')"
ZONE = r"regexp_extract(cell, '\d\d:[\d:.]+ ?(Z|UTC|[-+][\d:]+)\s*$', 1)"


def _datetime(layout: str, dotted: str) -> str:
    return rf"""CASE
        WHEN regexp_matches(cell, '^\s*\d{{4}}-\d\d-\d\d[T ]\d\d:.*(Z|UTC|[-+][\d:]+)\s*$')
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
    Format("datetime", _PERIOD),
    Format("boolean", _BOOLEAN),
    Format("duration", _DURATION),
)
