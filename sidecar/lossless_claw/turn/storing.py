"""From a page of the host's transcript to stored events, and a cursor that the host will accept."""

from pathlib import Path

from lossless_claw import transcript
from lossless_claw.messages import Role
from lossless_claw.store import events, files, intake, lineage, media, publications, sessions
from lossless_claw.store.database import Database
from lossless_claw.store.events import Stored
from lossless_claw.store.sessions import Session
from lossless_claw.switch import merge
from lossless_claw.transcript import Entry
from lossless_claw.turn.conversation import Conversation
from lossless_claw.turn.hooks import Page

FILE_PAGE = 500  # events


def read(page: Page, saved: str) -> tuple[list[Entry], list[str]]:
    """A page's entries, and why any of its lines were refused."""
    if page.file:
        entries, refusals, page.cursor, page.more = files.read_growing(Path(page.file), saved, FILE_PAGE)
        return entries, refusals
    entries = list(transcript.read_lines(page.lines))
    return entries, [f"A message in {page.session_key} was refused: {e.refused}." for e in entries if e.refused]


def open_session(db: Database, page: Page, known: Session | None, entries: list[Entry]) -> Session:
    """The session that the host's events go into. One that was imported becomes the host's."""
    key = known.key if known and page.session_key in ("", sessions.GLOBAL) else page.key or page.session_id
    if known is None:
        return sessions.create(db, page.session_id, key, "host")
    if known.source == "peer":
        return merge.begin(db, known, key, entries)
    if (known.source, known.key) != ("host", key):
        with sessions.edit(db, known.n) as known:
            known.source, known.key = "host", key
    return known


def store(conversation: Conversation, page: Page, entries: list[Entry]) -> list[Stored]:
    """Return the new messages. The session is being edited."""
    db, session = conversation.db, conversation.session
    conversation.live.see(page.window, page.model)
    new = intake.append(db, session, entries)
    _record_turn(conversation, new)
    _move_cursor(db, session, page, entries)
    if session.adopting and not page.more:
        if session.origin:
            lineage.inherit(db, session)
        merge.finish(db, session)
        session.adopting = 0
    return new


def _record_turn(conversation: Conversation, new: list[Stored]) -> None:
    """Keep what belongs with a prompt: its images, the size of its context, and its recall note."""
    db, session, live = conversation.db, conversation.session, conversation.live
    if prompts := [stored for stored in new if stored.role == Role.USER]:
        for stored in prompts:
            media.keep(db, stored, conversation.services.state)
        if live.profile.size:
            events.record_context(db, prompts[0].key, live.profile.size)
        if live.note and live.note.belongs_to(prompts[0], session):
            publications.add_note(db, prompts[0].key, live.note.text)
        live.note = None
        session.reach = None  # a branch that was rewound away is in use again
    live.calibrate(new)
    conversation.save_profile()


def _move_cursor(db: Database, session: Session, page: Page, entries: list[Entry]) -> None:
    if _is_settled(db, session, page):
        last = entries and entries[-1].event["type"] != "session" and entries[-1].id
        session.cursor = page.cursor
        session.seen = (last and intake.position_of(db, session, last)) or session.seen
    if page.file and (ends := events.ends(db, events.span(session.n))):
        # A file has no fence, so a prompt at its end may be the one that the host is about to send again.
        _, (last_said, _) = ends
        is_prompt = events.last_with_role(db, events.span(session.n, last_said), Role.USER)
        session.seen = last_said - 1 if is_prompt else session.head


def _is_settled(db: Database, session: Session, page: Page) -> bool:
    """Whether the cursor may be saved. Past a running turn's prompt, the host would refuse to read from it."""
    if page.fenced or page.file or not page.terminal:
        return page.fenced or bool(page.file)
    end = intake.position_of(db, session, page.terminal)
    if end is None:
        return page.more
    return end == session.head or not events.last_with_role(db, events.span(session.n, end + 1), Role.USER)
