"""A transcript is a tree. Only its live branch is shown; the others are kept, and may become live again."""

from lossless_claw.store import events, publications, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import LAST_POSITION, OFF_BRANCH, SIDE
from lossless_claw.store.sessions import Session


def hide_after(db: Database, session: Session, position: int, bit: int) -> None:
    """Take the end of a session out of view, with what was made from it."""
    hidden = events.span(session.n, position + 1)
    db.run("UPDATE events SET hidden = hidden | ? WHERE key BETWEEN ? AND ?", bit, *hidden)
    summaries.delete_after(db, session.n, position)
    session.changed()
    layout = publications.layout_of(db, session.n)
    if layout and layout.cut > position:
        publications.publish(db, session, None)


def switch_to(db: Database, session: Session, end: int) -> bool:
    """Make the branch that ends at this position the live one. False if it forks before the last reset."""
    fork, path = end, []
    sql = f"SELECT ifnull(parent, (key & {LAST_POSITION}) - 1) FROM events WHERE key = ? AND hidden & {OFF_BRANCH}"
    while (earlier := db.value(sql, events.key_of(session.n, fork))) is not None:
        path.append((events.key_of(session.n, fork),))
        fork = earlier
    if fork < session.anchor:
        return False
    hide_after(db, session, fork, OFF_BRANCH)
    db.connection.executemany(f"UPDATE events SET hidden = hidden & ~{OFF_BRANCH | SIDE} WHERE key = ?", path)
    return True


def reset(db: Database, session: Session, first_kept: int | None, reason: object) -> None:
    """`/new`, `/reset` or an idle reset, which is the session's last event."""
    session.anchor, session.focus = session.head, ""
    session.floor = max(session.floor, first_kept - 1) if first_kept else session.head
    if reason == "reset":
        session.base = session.floor
    summaries.delete_after(db, session.n, session.floor)
    publications.publish(db, session, None)
