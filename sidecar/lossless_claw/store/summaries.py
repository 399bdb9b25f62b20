"""The summary DAG. A summary covers a range of positions; a condensed one is the `parent` of its sources."""

from collections.abc import Iterator
from datetime import tzinfo

from msgspec import Struct
from msgspec.structs import astuple

from lossless_claw import times
from lossless_claw.store import events, index
from lossless_claw.store.database import Database
from lossless_claw.transcript import fingerprint

STAND_IN = ""  # the `model` of a summary that was made without one


class Summary(Struct):
    id: str
    session: int
    first: int
    last: int
    depth: int
    parent: str | None = None
    since: int = 0
    until: int = 0
    messages: int = 0
    tokens: int = 0  # of those messages
    size: int = 0  # of the text
    model: str = STAND_IN
    due: int = 1  # a model should write it
    instructions: str = ""
    pointers: str = "{}"
    text: str = ""

    @property
    def span(self) -> events.Span:
        return events.span(self.session, self.first, self.last)

    @property
    def likeness(self) -> tuple[int, ...]:
        """Equal for its copies in forks and rewinds."""
        return self.since, self.until, self.messages, self.tokens, self.depth

    def line(self, zone: tzinfo | None) -> str:
        dates = f"{times.local(self.since, zone)} to {times.local(self.until, zone)}"
        return f"{self.id} depth {self.depth}, {dates}, {self.messages:,} messages ({self.model or 'no model'})"


def name(session_id: str, first: int, last: int, depth: int) -> str:
    """Ids come from the range, so a summary keeps its id when it is written again."""
    return f"sum_{fingerprint(f'{session_id} {first} {last} {depth}') % 2**56:014x}"


def select(db: Database, where: str, *values: object) -> Iterator[Summary]:
    return (Summary(*row) for row in db.rows(f"SELECT * FROM summaries WHERE {where}", *values))


def get(db: Database, summary_id: str) -> Summary | None:
    return next(iter(list(select(db, "id = ?", summary_id))), None)


def roots(db: Database, session: int, after: int = 0) -> list[Summary]:
    where = "parent IS NULL AND session = ? AND first > ? ORDER BY first"
    return list(select(db, where, session, after))


def sources(db: Database, summary: Summary) -> list[Summary]:
    return list(select(db, "parent = ? ORDER BY session, first", summary.id))


def of_session(db: Database, session: int) -> Iterator[Summary]:
    """Each after its sources."""
    return select(db, "session = ? ORDER BY last, depth", session)


def ending_in(db: Database, within: events.Span) -> Iterator[Summary]:
    low, high = (key & events.LAST_POSITION for key in within)
    where = "session = ? AND last BETWEEN ? AND ? ORDER BY last DESC"
    return select(db, where, within.low >> events.POSITION_BITS, low, high)


def covering(db: Database, session: int, position: int) -> list[Summary]:
    """The leaf over a position, then the summaries above it."""
    where = "session = ? AND last >= ? AND +depth = 0 ORDER BY last LIMIT 1"
    leaves = [leaf for leaf in select(db, where, session, position) if leaf.first <= position]
    return upwards(db, leaves[0]) if leaves else []


def upwards(db: Database, summary: Summary) -> list[Summary]:
    """A summary, and those condensed from it."""
    chain = [summary]
    while chain[-1].parent and (parent := get(db, chain[-1].parent)):
        chain.append(parent)
    return chain


def written_twin(db: Database, summary: Summary) -> Summary | None:
    """The same summary in a fork, a rewind or their origin, if a model has written it there."""
    where = """session IN (SELECT other.n FROM sessions, sessions AS other WHERE sessions.n = ?
        AND (other.n = sessions.origin OR other.origin IN (sessions.n, nullif(sessions.origin, 0))))
        AND NOT due AND +model != '' AND (since, until, messages, tokens, +depth) = (?, ?, ?, ?, ?)"""
    return next(iter(list(select(db, where, summary.session, *summary.likeness))), None)


def delete_across(db: Database, session: int, position: int) -> None:
    """Delete the summaries that reach across the end of this position."""
    delete(db, [summary for summary in covering(db, session, position + 1) if summary.first <= position])


def previous(db: Database, summary: Summary, floor: int) -> Summary | None:
    where = "session = ? AND last = (SELECT max(last) FROM summaries WHERE session = ? AND last < ?) AND +first > ?"
    before = list(select(db, f"{where} ORDER BY depth", summary.session, summary.session, summary.first, floor))
    return next(iter(before), None)


def ready_for_model(db: Database, session: int, floor: int, limit: int) -> list[Summary]:
    """Due summaries whose sources are not due themselves, newest first."""
    where = """due AND session = ? AND +first > ?
        AND NOT EXISTS (SELECT 1 FROM summaries AS source WHERE source.parent = summaries.id AND source.due)
        ORDER BY last DESC LIMIT ?"""
    return list(select(db, where, session, floor, limit))


def newer_than(db: Database, summary: Summary) -> int:
    sql = "SELECT count(*) FROM summaries WHERE session = ? AND last > ?"
    return int(db.value(sql, summary.session, summary.last))


def save(db: Database, summary: Summary) -> None:
    """Add or rewrite a summary. A new condensed one becomes the parent of the roots in its range."""
    values = astuple(summary)
    with db.write():
        db.run(f"INSERT OR REPLACE INTO summaries VALUES (?{', ?' * (len(values) - 1)})", *values)
        db.run(
            "UPDATE summaries SET parent = ? "
            "WHERE parent IS NULL AND session = ? AND first BETWEEN ? AND ? AND +depth < ?",
            *(summary.id, summary.session, summary.first, summary.last, summary.depth),
        )
        index.put_summary(db, summary.span.high, summary.depth, summary.text)


def fits_in(db: Database, summary: Summary) -> bool:
    """Whether a new summary still has a place: another process may have been quicker."""
    there = [root for root in roots(db, summary.session) if root.first <= summary.last and root.last >= summary.first]
    if summary.depth == 0:
        return not there
    ends = (there[0].first, there[-1].last) if there else None
    return ends == (summary.first, summary.last) and all(root.depth < summary.depth for root in there)


def delete(db: Database, doomed: list[Summary]) -> None:
    for summary in doomed:
        db.run("DELETE FROM summaries WHERE id = ?", summary.id)
        db.run("UPDATE summaries SET parent = NULL WHERE parent = ?", summary.id)
        index.put_summary(db, summary.span.high, summary.depth, "")


def delete_after(db: Database, session: int, position: int) -> None:
    delete(db, list(select(db, "session = ? AND last > ?", session, position)))


def mark_due(db: Database, summary_id: str, due: bool = True) -> None:
    db.run("UPDATE summaries SET due = ? WHERE id = ?", due, summary_id)


def shape(db: Database, session: int | None = None) -> list[tuple[int, int, int]]:
    """Depth, number of summaries, and how many of them are stand-ins."""
    return db.all(
        "SELECT depth, count(*), sum(model = '') FROM summaries INDEXED BY summaries_by_kind "
        "WHERE session = ifnull(?, session) GROUP BY depth",
        session,
    )
