"""Reading stored events. An event's key is its session's number and its position, in one integer."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lossless_claw.messages import Json, to_json
from lossless_claw.store.database import Database
from lossless_claw.transcript import message_in

POSITION_BITS = 24
LAST_POSITION = (1 << POSITION_BITS) - 1

# Bits of `hidden`. Only an event with none reaches a model, a summary or a search.
UNSHOWABLE, OFF_BRANCH, SIDE, PRUNED, FORGOTTEN = 1, 2, 4, 8, 16
ERASED = PRUNED | FORGOTTEN

_COLUMNS = "key, role, time, tokens, size, entry, body"
_decode = json.JSONDecoder().raw_decode  # a stored line opens with its brace


class Stored(NamedTuple):
    key: int
    role: int
    time: int
    tokens: int
    size: int
    entry: int
    message: Json

    @property
    def position(self) -> int:
        return self.key & LAST_POSITION

    @property
    def id(self) -> str:
        return message_id(self.key)


class Span(NamedTuple):
    """A range of keys, both ends included."""

    low: int
    high: int


def key_of(session: int, position: int) -> int:
    return session << POSITION_BITS | position


def span(session: int, first: int = 1, last: int = LAST_POSITION) -> Span:
    return Span(key_of(session, 0) + first, key_of(session, last))


def message_id(key: int) -> str:
    return f"msg_{key >> POSITION_BITS}_{key & LAST_POSITION}"


def parse_id(name: str) -> int | None:
    match = re.fullmatch(r"msg_([0-9]{1,7})_([0-9]{1,8})", name)
    return key_of(int(match[1]), int(match[2])) if match and int(match[2]) <= LAST_POSITION else None


def _stored(db: Database, where: str, *values: object) -> Iterator[Stored]:
    for key, role, time, tokens, size, entry, body in db.rows(f"SELECT {_COLUMNS} FROM events WHERE {where}", *values):
        yield Stored(key, role, time, tokens, size, entry, message_in(_decode(db.unpack(body))[0]) or {})


def shown(db: Database, within: Span, *, newest_first: bool = False, limit: int = -1) -> Iterator[Stored]:
    order = "DESC" if newest_first else ""
    return _stored(db, f"key BETWEEN ? AND ? AND NOT hidden ORDER BY key {order} LIMIT ?", *within, limit)


def whole(db: Database, within: Span, limit: int) -> list[Stored]:
    """The last messages that could be shown, those on other branches included."""
    where = f"key BETWEEN ? AND ? AND NOT hidden & {UNSHOWABLE | ERASED} ORDER BY key DESC LIMIT ?"
    return list(_stored(db, where, *within, limit))[::-1]


def newest(db: Database, within: Span, limit: int) -> list[Stored]:
    """The last messages, newest first, whether they are shown or not."""
    return list(_stored(db, "key BETWEEN ? AND ? AND role AND body NOTNULL ORDER BY key DESC LIMIT ?", *within, limit))


def load(db: Database, keys: Iterable[int]) -> dict[int, Stored]:
    where = "key IN (SELECT value FROM json_each(?)) AND NOT hidden"
    return {stored.key: stored for stored in _stored(db, where, to_json(list(keys)))}


def last_with_role(db: Database, within: Span, role: int, skip: int = 0) -> Stored | None:
    where = "key BETWEEN ? AND ? AND role = ? AND NOT hidden ORDER BY key DESC LIMIT 1 OFFSET ?"
    return next(iter(list(_stored(db, where, *within, role, skip))), None)


def sizes(db: Database, within: Span, *, newest_first: bool = False) -> Iterator[tuple[int, int, int]]:
    """Position, role and size of each shown message, without unpacking any."""
    sql = f"SELECT key & {LAST_POSITION}, role, size FROM events WHERE key BETWEEN ? AND ? AND NOT hidden ORDER BY key"
    return db.rows(f"{sql} DESC" if newest_first else sql, *within)


class Extent(NamedTuple):
    messages: int
    tokens: int
    since: int
    until: int


def extent(db: Database, within: Span, *, with_erased: bool = False) -> Extent:
    sql = (
        "SELECT count(*), total(tokens), min(time), max(time) FROM events WHERE key BETWEEN ? AND ? AND NOT hidden & ?"
    )
    return Extent(*(int(value or 0) for value in db.row(sql, *within, ~ERASED if with_erased else -1)))


def ends(db: Database, within: Span) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """Position and time of the first and of the last shown message."""
    sql = f"SELECT key & {LAST_POSITION}, time FROM events WHERE key BETWEEN ? AND ? AND NOT hidden ORDER BY key"
    first = db.row(f"{sql} LIMIT 1", *within)
    return (first, db.row(f"{sql} DESC LIMIT 1", *within)) if first else None


def during(db: Database, within: Span, since: int, before: int) -> Span | None:
    """The narrowest part of a span that holds all its events of that time."""
    sql = (
        "SELECT min(key), max(key) FROM events INDEXED BY events_by_time WHERE key >> 24 = ? AND time >= ? AND time < ?"
    )
    low, high = db.row(sql, within.low >> POSITION_BITS, since, before)
    return Span(max(low, within.low), min(high, within.high)) if low else None


def said_near(db: Database, keys: list[int]) -> list[list[tuple[int, int]]]:
    """For each key: key and size of what the user and the assistant said around it, in order."""
    sql = """SELECT json_group_array(json((SELECT json_group_array(json_array(key, size)) FROM events
        WHERE key BETWEEN value - 5 AND value + 5 AND role IN (1, 2) AND NOT hidden))) FROM json_each(?)"""
    return list(json.loads(db.value(sql, to_json(keys))))


def bodies(db: Database, within: Span) -> Iterator[tuple[int, int, bytes]]:
    """Key, entry hash and packed line of everything that has not been erased."""
    return db.rows("SELECT key, entry, body FROM events WHERE key BETWEEN ? AND ? AND body NOTNULL", *within)


def hidden_bits(db: Database, key: int) -> int | None:
    bits: int | None = db.value("SELECT hidden FROM events WHERE key = ?", key)
    return bits


def erased_in(db: Database, within: Span, how: int = ERASED) -> int:
    return int(db.value("SELECT count(*) FROM events WHERE key BETWEEN ? AND ? AND role AND hidden & ?", *within, how))


def lines_with_role(db: Database, role: int) -> Iterator[tuple[int, str]]:
    rows = db.rows("SELECT key, body FROM events WHERE role = ? AND body NOTNULL", role)
    return ((key, db.unpack(body)) for key, body in rows)


def record_context(db: Database, key: int, size: int) -> None:
    db.run("UPDATE events SET context = ? WHERE key = ?", size, key)


def context_sizes(db: Database, within: Span) -> list[int]:
    return db.column("SELECT context FROM events WHERE key BETWEEN ? AND ? AND context NOTNULL", *within)
