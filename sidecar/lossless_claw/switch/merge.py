"""Joining an imported conversation with the host's transcript of it, which is the better source where it survives."""

from collections import defaultdict

from lossless_claw import messages
from lossless_claw.store import erase, events, lineage, publications, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.events import Stored
from lossless_claw.store.sessions import Session
from lossless_claw.transcript import Entry, fingerprint, time_of

DISTINCTIVE_CHARS = 40  # shorter text may well be said twice, so it must also match in time
SAME_TIME_MS = 600_000


def begin(db: Database, imported: Session, key: str, first_page: list[Entry]) -> Session:
    """Open the live session. Messages that are older than the transcript go in front of it."""
    with sessions.edit(db, imported.n) as old:
        old.id, old.key = f"{imported.id}#peer{imported.n}", key
    starts = [time for entry in first_page if entry.event["type"] == "message" and (time := time_of(entry.event))]
    covered = events.during(db, events.span(old.n), min(starts) // 1000 * 1000, 2**62) if starts else None
    end = (covered.low & events.LAST_POSITION) - 1 if covered else old.head
    with sessions.edit(db, sessions.create(db, imported.id, key, "host").n) as live:
        if events.ends(db, events.span(old.n, 1, end)):
            live.messages, live.tokens = lineage.copy_events(db, events.span(old.n, 1, end), live.n)
            live.head = live.tip = live.anchor = live.unindexed = end
            live.floor, live.base, live.updated = min(old.floor, end), min(old.base, end), old.updated
        live.adopting = 1
    return live


def _likeness(stored: Stored) -> int:
    message = stored.message
    return fingerprint(f"{stored.role} {message.get('toolCallId')} {messages.text_of(message).strip()}")


def _match(db: Database, old: Session, live: Session) -> dict[int, int]:
    """Positions in the imported session to positions in the live one: by entry id, or else by text and time."""
    same = lineage.same_entries(db, events.span(old.n), live.n)
    unmatched = [position for position, _, _ in events.sizes(db, events.span(old.n)) if position not in same]
    if not unmatched:
        return same
    taken, free = set(same.values()), defaultdict(list)
    for stored in events.shown(db, events.span(live.n)):
        if stored.position not in taken:
            free[_likeness(stored)].append((stored.time, stored.position))
    for position in unmatched:
        for stored in events.load(db, [events.key_of(old.n, position)]).values():
            if alike := free.get(_likeness(stored)):
                nearest = min(alike, key=lambda other: abs(other[0] // 1000 - stored.time // 1000))
                distinctive = len(messages.text_of(stored.message)) > DISTINCTIVE_CHARS
                if distinctive or abs(nearest[0] - stored.time) < SAME_TIME_MS:
                    alike.remove(nearest)
                    same[position] = nearest[1]
    return same


def finish(db: Database, live: Session) -> None:
    """With the whole transcript stored: take over the summaries, and drop what would be there twice."""
    for old in sessions.imported_as(db, live.id):
        same = _match(db, old, live)
        cleared = max((new for position, new in same.items() if position <= old.floor), default=0)
        if cleared > live.floor:
            live.floor = cleared
            summaries.delete_across(db, live.n, cleared)
            publications.publish(db, live, None)

        def place(leaf: summaries.Summary, same: dict[int, int] = same) -> list[int]:
            return [same[position] for position in range(leaf.first, leaf.last + 1) if position in same]

        lineage.adopt(db, live, old.n, place)
        if all(position in same for position, _, _ in events.sizes(db, events.span(old.n))):
            erase.delete_session(db, old.n)
        elif same:
            with sessions.edit(db, old.n) as rest:
                summaries.delete_after(db, old.n, 0)
                for position in same:
                    erase.delete(db, events.span(old.n, position, position))
                rest.messages, rest.tokens, *_ = events.extent(db, events.span(old.n))
