"""What keeps a context the same, byte for byte, from one publication to the next. All of it can be derived again."""

import msgspec
from msgspec import Struct

from lossless_claw.store import events
from lossless_claw.store.database import Database
from lossless_claw.store.sessions import Session


class Layout(Struct):
    head: list[str] = []  # the wrapped summaries, and notes for ranges that have none
    cut: int = 0  # messages after this position follow the head
    task: int = 0  # the request of a turn that the cut falls inside; it stays
    references: set[int] = set()  # positions that are shown by reference
    unsigned: int = 0  # thinking up to this position was signed over another prefix, and is left out
    threshold: int = 0  # the one it was made for
    waiting: bool = False  # a range in it is still to be summarised
    is_blank: bool = False  # there was no room even for a note


def layout_of(db: Database, session: int) -> Layout | None:
    saved = db.value("SELECT layout FROM publications WHERE session = ?", session)
    return msgspec.json.decode(saved, type=Layout) if saved else None


def publish(db: Database, session: Session, layout: Layout | None) -> None:
    """Replace the layout of a session that is being edited, and drop its recall notes."""
    db.run("DELETE FROM publications WHERE session = ?", session.n)
    db.run("DELETE FROM notes WHERE key BETWEEN ? AND ?", *events.span(session.n))
    if layout:
        db.run("INSERT INTO publications VALUES (?, ?)", session.n, msgspec.json.encode(layout).decode())
    session.changed()


def notes(db: Database, within: events.Span) -> dict[int, str]:
    """Recall notes, by the key of the prompt that each came with."""
    return dict(db.all("SELECT key, text FROM notes WHERE key BETWEEN ? AND ?", *within))


def add_note(db: Database, key: int, text: str) -> None:
    db.run("INSERT OR REPLACE INTO notes VALUES (?, ?)", key, text)
