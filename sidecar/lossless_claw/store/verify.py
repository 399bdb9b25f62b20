"""Checking the file, every message in it, and that every summary leads to all its sources."""

from collections.abc import Iterator
from itertools import pairwise

import zstandard

from lossless_claw.store import events, reindex, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import Summary


def _check_summary(db: Database, summary: Summary) -> Iterator[str]:
    sources = summaries.sources(db, summary)
    if summary.parent and not summaries.get(db, summary.parent):
        yield f"{summary.id} is part of {summary.parent}, which is missing"
    if summary.depth == 0:
        found = events.extent(db, summary.span, with_erased=True).messages
    else:
        found = sum(source.messages for source in sources)
        if sources and (sources[0].first, sources[-1].last) != (summary.first, summary.last):
            yield f"the sources of {summary.id} do not span its range"
        for left, right in pairwise(sources):
            if left.last >= right.first or events.ends(
                db, events.span(summary.session, left.last + 1, right.first - 1)
            ):
                yield f"the sources of {summary.id} overlap, or leave messages out"
    if found != summary.messages:
        yield f"{summary.id} summarises {summary.messages} messages, and leads to {found}"


def _check_session(db: Database, session: sessions.Session) -> Iterator[str]:
    count = db.value("SELECT count(*) FROM events WHERE key BETWEEN ? AND ?", *events.span(session.n))
    if count != session.head and session.source != "peer":
        yield f"session {session.key} has {count} of its {session.head} events"
    sql = f"SELECT key, body FROM events WHERE key BETWEEN ? AND ? AND NOT hidden & {events.ERASED}"
    for key, body in db.rows(sql, *events.span(session.n)):
        try:
            db.unpack(body)
        except (zstandard.ZstdError, TypeError):
            yield f"{events.message_id(key)} cannot be read"
    for summary in summaries.of_session(db, session.n):
        yield from _check_summary(db, summary)
    for left, right in pairwise(summaries.roots(db, session.n)):
        if left.last >= right.first:
            yield f"{left.id} and {right.id} overlap"


def faults(db: Database) -> list[str]:
    if not reindex.is_sound(db):
        return ["the search index is damaged; `lcm verify --reindex` builds it again from the messages"]
    with db.snapshot():
        found = [line for line in db.column("PRAGMA integrity_check") if line != "ok"]
        return found or [fault for session in sessions.select(db) for fault in _check_session(db, session)]
