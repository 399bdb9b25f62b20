"""Times: milliseconds since the epoch inside, local time outside."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from lossless_claw.errors import InputError

LATEST = 253_402_000_000_000  # the year 9999, which datetime can still show
_SECONDS = {
    **dict.fromkeys(("s", "sec", "second", "秒", "초"), 1),
    **dict.fromkeys(("m", "min", "minute", "分", "分钟", "분"), 60),
    **dict.fromkeys(("h", "hr", "hour", "小时", "時間", "시간"), 3600),
    **dict.fromkeys(("d", "day", "天", "日", "일"), 86400),
    **dict.fromkeys(("w", "week", "周", "星期", "週間", "주"), 7 * 86400),
    **dict.fromkeys(("mo", "month", "个月", "ヶ月", "か月", "개월"), 30 * 86400),
    **dict.fromkeys(("y", "year", "年", "년"), 365 * 86400),
}
_DAYS_BACK = {
    **dict.fromkeys(("today", "this morning", "今天", "今日", "오늘"), 0),
    **dict.fromkeys(("yesterday", "last night", "昨天", "昨日", "어제"), 1),
    **dict.fromkeys(("前天", "一昨日", "그저께"), 2),
    **dict.fromkeys(("上周", "先週", "지난주"), 7),
    **dict.fromkeys(("上个月", "先月", "지난달"), 30),
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SPAN = re.compile(
    rf"(?:now ?- ?|-|(?:the )?(?:last|past) )?(\d+(?:\.\d+)?|(?:an?|{'|'.join(_NUMBERS)})(?= ))? ?"
    rf"({'|'.join(_SECONDS)})s? ?(ago|前|전)?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"\b(?:{_DAY} (?:of )?)?({'|'.join(_MONTHS)})[a-z]{{0,6}}(?: {_DAY})?,? ?(20\d\d)\b"
    r"|(20\d\d)[-年년] ?(\d\d?)(?:[-月월] ?(\d\d?)?)?"
)


def now() -> int:
    return to_ms(datetime.now(UTC))


def to_ms(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def from_stamp(stamp: object) -> int | None:
    """A transcript's timestamp: milliseconds, or ISO 8601 that is UTC unless it says otherwise."""
    if isinstance(stamp, str):
        try:
            moment = datetime.fromisoformat(stamp)
        except ValueError:
            return None
        stamp = to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    elif isinstance(stamp, int | float) and 10**9 <= stamp < 10**10:  # seconds: as milliseconds, it would be in 1970
        stamp *= 1000
    return int(stamp) if isinstance(stamp, int | float) and 0 <= stamp <= LATEST else None


def local(ms: int, zone: tzinfo | None) -> str:
    return f"{datetime.fromtimestamp(ms / 1000, zone):%Y-%m-%d %H:%M}"


def iso(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse(text: str, zone: tzinfo | None) -> int:
    """Read a time as people write it. A day or a month stands for its start."""
    from dateutil import parser  # slow to import, and rarely needed

    words = " ".join(text.lower().split())
    moment = datetime.now(zone)
    midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    days_back = {
        **_DAYS_BACK,
        **{day: (moment.weekday() - n) % 7 for n, day in enumerate(_WEEKDAYS)},
        **{f"last {day}": (moment.weekday() - n) % 7 or 7 for n, day in enumerate(_WEEKDAYS)},
        "this week": moment.weekday(),
        "this month": moment.day - 1,
        "this year": moment.timetuple().tm_yday - 1,
    }
    if short := re.fullmatch(r"(\d\d?)[/.-](\d\d?)[/.-]\d{2,4}", words):
        first, second = int(short[1]), int(short[2])
        if first != second and max(first, second) <= 12:
            raise InputError(f"The date {text!r} can be read two ways. Write it as YYYY-MM-DD.")
    try:
        if words == "now":
            return to_ms(moment)
        if re.fullmatch(r"\d{10}|\d{13}", words):
            return int(words.ljust(13, "0"))
        for name, days in days_back.items():
            if words == name or words.startswith(f"{name} "):
                day, clock = midnight - timedelta(days), words.removeprefix(name)
                return to_ms(parser.parse(clock, default=day) if clock else day)
        if (span := _SPAN.fullmatch(words)) and (span[3] or span[2].isascii()):  # "2026年" is a date
            count = _NUMBERS.index(span[1]) + 1 if span[1] in _NUMBERS else float((span[1] or "").strip("an") or 1)
            return to_ms(moment - timedelta(seconds=count * _SECONDS[span[2]]))
        plain = re.sub("[日일号]", " ", re.sub("[年月년월] ?", "-", text)).strip("- ")
        only_clock = re.fullmatch(r"\d\d?(:\d\d){0,2} ?([ap]m)?", words)
        read = parser.parse(plain, default=midnight if only_clock else midnight.replace(month=1, day=1))
        if read.timestamp() > moment.timestamp() and not only_clock and not re.search(r"\d{4}", words):
            read = read.replace(year=read.year - 1)  # "March 3" is the last one
        return to_ms(read)
    except (ValueError, OverflowError):
        raise InputError(
            f"Cannot read the time {text!r}. Write it like 2026-03-14, 2026-03-14T09:30, yesterday, 6h or 3 days ago."
        ) from None


def named_in(text: str, zone: tzinfo | None) -> list[tuple[int, int]]:
    """The days and months that a question names, each with a few days after it, when people tell what happened."""
    periods = []
    for day_before, month_name, day_after, year, *numeric in _DATE.findall(text.lower())[:4]:
        year, month, day = (year, _MONTHS.index(month_name) + 1, day_before or day_after) if year else numeric
        with suppress(ValueError):
            start = datetime(int(year), int(month), int(day or 1), tzinfo=zone)
            periods.append((to_ms(start), to_ms(start + timedelta(4 if day else 34))))
    return periods
