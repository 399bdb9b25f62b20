"""Noticing that the search index is damaged, and building it again from the messages."""

from collections.abc import Callable, Sequence

import apsw

from lossless_claw import words
from lossless_claw.messages import replace_base64, to_json
from lossless_claw.store import events, index, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.events import Span
from lossless_claw.store.schema import INDEX

_TABLES = ("search_data", "search_idx", "search_docsize", "search_config", "words")


def is_sound(db: Database) -> bool:
    try:
        db.run("INSERT INTO search (search) VALUES ('integrity-check')")
    except Exception as error:
        if not is_damage(error):
            raise
        return False
    return True


def check_newest(db: Database, within: Span) -> None:
    """An index that has lost rows raises no error by itself. Before "no matches", see that it has a known message."""
    for stored in list(events.shown(db, within, newest_first=True, limit=12)):
        text = replace_base64(index.searchable_text(stored), " ")
        terms = words.query_terms(text if len(text) < 400 else text[:400].rpartition(" ")[0])
        if terms and not index.postings(db, [index.any_of(terms[:2])], Span(stored.key, stored.key), 1)[0]:
            raise apsw.CorruptError(f"fts5: {stored.id} is missing")


def is_damage(error: Exception) -> bool:
    """Whether an error comes from the index alone."""
    in_fts = getattr(error, "extendedresult", 0) == apsw.SQLITE_CORRUPT_VTAB
    return in_fts or any(
        sign in str(error) for sign in ("fts5", "vtable", "table: search", "main.search", "table: words")
    )


def start_over(db: Database) -> None:
    """Empty the index, however damaged it is. `rebuild_some` fills it again."""

    def replace(dropped: Sequence[str]) -> None:
        abandoned = to_json([table for table in ("search", *_TABLES) if table not in dropped])
        with db.write():
            db.run("PRAGMA writable_schema = ON")
            db.run("DELETE FROM sqlite_schema WHERE name IN (SELECT value FROM json_each(?))", abandoned)
            db.run("PRAGMA writable_schema = RESET")
            for table in dropped:
                db.run(f"DROP TABLE IF EXISTS {table}")
            db.run(f"{INDEX} UPDATE sessions SET unindexed = head")

    try:
        replace(_TABLES)
    except apsw.CorruptError:  # a table with a damaged page cannot even be dropped
        replace(())
        db.run("VACUUM")


def is_incomplete(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM sessions WHERE unindexed > 0"))


def rebuild_some(db: Database, batch: int = 100) -> bool:
    """Index the newest messages that wait for it. False when none did."""
    n = db.value("SELECT max(n) FROM sessions WHERE unindexed > 0")
    if n is None:
        return False
    with sessions.edit(db, n) as session:
        messages = events.whole(db, events.span(n, 1, session.unindexed), batch)
        done = messages[0].position - 1 if len(messages) == batch else 0
        index.add(db, messages)
        sql = "SELECT last, depth, text FROM summaries WHERE session = ? AND last > ? AND last <= ?"
        for last, depth, text in db.all(sql, n, done, session.unindexed):
            index.put_summary(db, events.key_of(n, last), depth, text)
        session.unindexed = done
    return True


def rebuild(db: Database, progress: Callable[[], object]) -> None:
    start_over(db)
    while rebuild_some(db, 500):
        progress()
