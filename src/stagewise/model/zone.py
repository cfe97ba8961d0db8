"""A time zone as a table of UTC offsets, so that a model needs no time zone database."""

import datetime
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import numpy as np

SECOND = 10**9  # in nanoseconds
DAY = 86_400  # in seconds

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# From 1900 to 2100. No zone has changed its offset and changed it back within four days.
_PROBES = range(-25_567 * DAY, 47_482 * DAY, 4 * DAY)


@dataclass(frozen=True)
class Zone:
    """A clock shows UTC plus `offsets[n]`, where `n` of the `changes` are at or before that time.

    Both are in seconds, and the changes are counted from 1970 in UTC.
    """

    name: str = field(compare=False)
    changes: tuple[int, ...] = field(default=(), repr=False, hash=False)
    offsets: tuple[int, ...] = field(default=(0,), repr=False, hash=False)
    is_mixed: bool = False  # it stands for several zones, so a bare clock time has no meaning

    def offset_at(self, nanoseconds: int) -> int:
        return self.offsets[bisect_right(self.changes, nanoseconds // SECOND)]

    def clock_times(self, ticks: np.ndarray, tick: int) -> np.ndarray:
        """What the clock shows at these UTC times, which are in steps of `tick` nanoseconds."""
        if self.offsets == (0,):
            return ticks
        per_second = SECOND // tick
        passed = np.array(self.changes, np.int64).searchsorted(ticks // per_second, "right")
        reach = 2**63 - 1 - DAY * per_second
        return ticks.clip(-reach, reach) + (np.array(self.offsets) * per_second)[passed]


UTC = Zone("UTC")
MIXED = Zone("UTC", is_mixed=True)
UNKNOWN_OFFSET = "-00:00"  # RFC 3339's mark for a time known only in UTC; it is read as MIXED
_ZONES: dict[str, Zone] = {}


def zone_of(tzinfo: datetime.tzinfo) -> Zone:
    if name := getattr(tzinfo, "zone", None):  # pytz's, from pandas 2: its tables end in 2037
        tzinfo = ZoneInfo(name)
    key = repr(tzinfo)  # not every library's zones can be hashed
    return _ZONES.get(key) or _ZONES.setdefault(key, _tabulate(tzinfo))


def _tabulate(tzinfo: datetime.tzinfo) -> Zone:
    def offset_at(second: int) -> int:
        offset = (_EPOCH + datetime.timedelta(0, second)).astimezone(tzinfo).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    changes, offsets = [], [offset_at(_PROBES.start)]
    for probe in _PROBES if tzinfo.utcoffset(None) is None else ():
        if offset_at(probe) != offsets[-1]:
            span = range(probe - _PROBES.step, probe + 1)
            changes.append(span[bisect_left(span, True, key=lambda s: offset_at(s) != offsets[-1])])
            offsets.append(offset_at(changes[-1]))
    return Zone(str(tzinfo), tuple(changes), tuple(offsets))
