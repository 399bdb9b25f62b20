"""Erasing messages. Each leaves a small tombstone, so that it does not come back from the host's transcript."""

import json
import time
from collections.abc import Callable

from lossless_claw.errors import StoreError
from lossless_claw.store import events, index, intake, publications, reindex, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import FORGOTTEN, Span
from lossless_claw.store.sessions import Session
from lossless_claw.transcript import message_in


def erase(db: Database, session: Session, within: Span, how: int) -> None:
    """Erase the events in a span of a session that is being edited."""
    for time_, tokens, body in db.all(
        "SELECT time, tokens, body FROM events WHERE key BETWEEN ? AND ? AND body NOTNULL", *within
    ):
        event = json.loads(db.unpack(body))
        session.messages -= event["type"] == "message"
        session.tokens -= tokens
        # An imported message may lack the id under which the host will offer it.
        if (how == FORGOTTEN or session.source == "peer") and (message := message_in(event)):
            db.run("INSERT OR IGNORE INTO forgotten VALUES (?)", intake.digest(session, message, time_))
    tokens = "0" if how == FORGOTTEN else "tokens"
    db.run(
        f"UPDATE events SET body = NULL, hidden = hidden | ?, tokens = {tokens} WHERE key BETWEEN ? AND ?", how, *within
    )
    _drop_derived(db, within)


def _drop_derived(db: Database, within: Span) -> None:
    index.remove(db, within)
    for table in ("media", "notes"):
        db.run(f"DELETE FROM {table} WHERE key BETWEEN ? AND ?", *within)


def delete(db: Database, within: Span) -> None:
    """Remove events with no tombstone: for an import that was interrupted, or that the transcript has replaced."""
    db.run("DELETE FROM events WHERE key BETWEEN ? AND ?", *within)
    _drop_derived(db, within)


def delete_session(db: Database, n: int) -> None:
    with sessions.edit(db, n) as session:
        delete(db, events.span(n))
        summaries.delete_after(db, n, 0)
        publications.publish(db, session, None)
        db.run("DELETE FROM sessions WHERE n = ?", n)


def weights(db: Database, within: Span) -> list[tuple[int, int]]:
    """Time and stored bytes of each event that has not been erased."""
    return db.all("SELECT time, length(body) FROM events WHERE key BETWEEN ? AND ? AND body NOTNULL", *within)


def freed_per_byte(db: Database) -> float:
    """What erasing a stored byte gives back, with its share of the index and the vectors."""
    derived = """SELECT total(pgsize) FROM dbstat
        WHERE aggregate = TRUE AND name IN ('search_data', 'search_docsize', 'vectors')"""
    return 1 + float(db.value(derived) / (1 + db.value("SELECT total(length(body)) FROM events")))


def unerased(db: Database, within: Span) -> tuple[Span, int] | None:
    """The part of a span that still holds something, and the number of messages in it."""
    sql = "SELECT min(key), max(key), total(role > 0) FROM events WHERE key BETWEEN ? AND ? AND body NOTNULL"
    low, high, count = db.row(sql, *within)
    return (Span(low, high), int(count)) if low else None


def give_space_back(db: Database) -> None:
    db.run("PRAGMA incremental_vacuum")


def scrub(db: Database, progress: Callable[[], object]) -> None:
    """Leave nothing that was erased in the index, in free pages or in the write-ahead log."""
    reindex.rebuild(db, progress)
    db.run("VACUUM")
    for _ in range(6):
        if not db.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            return
        time.sleep(1)
    raise StoreError(f"A long read keeps erased text in {db.path}-wal. Run this command again when it has finished.")
