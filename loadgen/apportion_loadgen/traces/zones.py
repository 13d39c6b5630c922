"""Tell what the time zones in a column mean. An abbreviation such as IST may mean several things."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

from apportion_loadgen.traces.samples import Cells

# dateutil leaves abbreviations to its caller. These have one meaning each, given in hours from UTC.
_HOURS = (
    {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
    | {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PDT": -7}
    | {"IDT": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
)
_AMBIGUOUS = ("BST", "CDT", "CST", "IST", "PST")
_SEASONS = ({"GMT": 0, "BST": 1}, {"CST": -6, "CDT": -5}, {"PST": -8, "PDT": -7})
"""A column with just these two zones is one place in winter and in summer."""

ABBREVIATION = re.compile(r"(?!GET|PUT|POST)[A-Z]{2,4}T|UTC")
# An unknown abbreviation must end the text, since in a line split at spaces it could be the next cell.
ZONE = (
    r"(?:UTC|GMT)?[+-]\d\d:?\d\d|(?:UTC|GMT)[+-]\d\d?|(?<! )[+-]\d\d"
    rf"|{'|'.join([*_HOURS, *_AMBIGUOUS])}|(?-i:[A-Z][a-z]+/[A-Z][\w/]+|(?:{ABBREVIATION.pattern})$)"
)


def parse_zones(cells: Cells, written: list[str | None]) -> list[tzinfo | None]:
    """Return the zone of each cell, or refuse a column in which a wrong guess would move some of the rows."""
    names = [name.upper() if name and name.isalpha() else name for name in written]
    distinct = dict.fromkeys(filter(None, names))
    hours = next((seasons for seasons in _SEASONS if seasons.keys() == distinct.keys()), _HOURS)
    zones: dict[str | None, tzinfo | None] = {None: None}
    for name in distinct:
        if name in hours:
            zones[name] = timezone(timedelta(hours=hours[name]))
        elif name.isalpha() and len(distinct) == 1:
            zones[name] = UTC  # Any offset will do, since a trace keeps only the differences between times.
        elif zone := _spelled_out(name):
            zones[name] = zone
        else:
            problem = "is ambiguous: places with different times use it" if name in _AMBIGUOUS else "is unknown"
            raise cells.error(names.index(name), f"has the zone {name}, which {problem}. Write an offset like +01:00.")
    return [zones[name] for name in names]


def _spelled_out(name: str) -> tzinfo | None:
    if "/" in name:
        return ZoneInfo(name) if name in available_timezones() else None
    # Without its prefix, because dateutil follows POSIX in taking GMT+3 to be three hours behind.
    offset = re.search(r"[+-]([01]?\d|2[0-3])(:?\d\d)?$", name)
    return timezone(parser.parse(f"0:00{offset[0]}").utcoffset() or timedelta()) if offset else None
