"""A session that began as a copy of another takes over its summaries, so none is paid for twice."""

from collections.abc import Callable

from msgspec.structs import replace

from lossless_claw.messages import to_json
from lossless_claw.store import events, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import LAST_POSITION, Span
from lossless_claw.store.sessions import Session


def same_entries(db: Database, within: Span, session: int) -> dict[int, int]:
    """For entries of another session that `session` has too: their position there, and in `session`."""
    sql = f"""SELECT events.key & {LAST_POSITION}, copy.key & {LAST_POSITION}
        FROM events CROSS JOIN events AS copy INDEXED BY events_by_entry ON copy.entry = events.entry
        WHERE events.key BETWEEN ? AND ? AND NOT events.hidden & ~{events.ERASED} AND copy.key BETWEEN ? AND ?"""
    return dict(db.all(sql, *within, *events.span(session)))


def copies_of(db: Database, keys: set[int]) -> set[int]:
    """The same events in forks and rewinds."""
    sql = """SELECT copy.key FROM json_each(?) CROSS JOIN events ON events.key = value CROSS JOIN events AS copy
        ON copy.entry = events.entry AND copy.time / 1000 = events.time / 1000 AND copy.body NOTNULL"""
    return set(db.column(sql, to_json(list(keys))))


def copy_events(db: Database, within: Span, session: int) -> tuple[int, int]:
    """Copy events to the same positions in another session. Return the number of messages and their tokens."""
    columns = "entry, parent, role, hidden, time, tokens, size, context, body"
    sql = f"INSERT INTO events SELECT ? + (key & {LAST_POSITION}), {columns} FROM events WHERE key BETWEEN ? AND ?"
    db.run(sql, events.key_of(session, 0), *within)
    sql = "SELECT count(*), total(tokens) FROM events WHERE key BETWEEN ? AND ? AND role AND body NOTNULL"
    count, tokens = db.row(sql, *within)
    return count, int(tokens)


def adopt(db: Database, session: Session, origin: int, place: Callable[[summaries.Summary], list[int]]) -> None:
    """Copy the origin's summaries. `place` gives a leaf's positions in this session, or none to leave it out."""
    adopted: dict[str, summaries.Summary] = {}
    for old in list(summaries.of_session(db, origin)):
        parts = [adopted.get(source.id) for source in summaries.sources(db, old)]
        ends = place(old) if old.depth == 0 else [end for part in parts if part for end in (part.first, part.last)]
        if not ends or not all(parts) or min(ends) <= session.floor < max(ends):
            continue
        first, last = min(ends), max(ends)
        covered = events.extent(db, events.span(session.n, first, last), with_erased=True)
        if parts and covered.messages != sum(part.messages for part in parts if part):
            continue  # this session has messages between the sources
        if not parts and covered.messages > 2 * old.messages + 8:
            continue  # too many of them are not what it summarises
        new = replace(old, id=summaries.name(session.id, first, last, old.depth), session=session.n, parent=None)
        new.first, new.last, new.messages, new.tokens = first, last, covered.messages, covered.tokens
        if summaries.fits_in(db, new):
            summaries.save(db, new)
            adopted[old.id] = new


def inherit(db: Database, session: Session) -> None:
    """Finish a fork or a rewind, once the whole copy is stored."""

    def place(leaf: summaries.Summary) -> list[int]:
        positions = list(same_entries(db, leaf.span, session.n).values())
        copied = events.span(session.n, min(positions, default=1), max(positions, default=0))
        whole = len(positions) == leaf.messages == events.extent(db, copied, with_erased=True).messages
        return positions if whole else []  # a rewind copies what it abandons, too

    adopt(db, session, session.origin, place)
    copied = events.ends(db, events.span(session.n, 1, session.inherited))
    if copied and sessions.get(db, session.origin).key == session.key:
        sessions.move_children(db, session.origin, session.n, copied[1][1])
